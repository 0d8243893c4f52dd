// The page's side of Scatter. The points are drawn once, and the lasso on a canvas of its own above them.

const MARGIN = 8; // pixels
const REACH = 12; // pixels from the pointer, within which a point shows its image
const MOST_NAMES = 20;

function element(tag, className, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.className = className;
  return made;
}

const numbers = (Kind, view) => new Kind(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));

class Scatter {
  outline = null; // of the lasso that is being drawn, in pixels
  hovered = -1;

  constructor(model, el) {
    this.model = model;
    this.root = element("div", "wb-map", el);
    this.canvas = element("canvas", "", this.root);
    this.overlay = element("canvas", "", this.root);
    this.overlay.setAttribute("role", "img");
    this.overlay.setAttribute("aria-label", "Map of the images. Drag around some to show them in the grid.");
    this.tip = element("div", "wb-tip tex2jax_ignore mathjax_ignore", this.root);
    this.tipImage = element("img", "", this.tip);
    this.tipImage.alt = "";
    this.tipWords = element("div", "wb-caption", this.tip);
    this.legend = element("div", "wb-legend tex2jax_ignore mathjax_ignore", el);

    this.overlay.onpointerdown = (event) => this.begin(event);
    this.overlay.onpointermove = (event) => (this.outline ? this.extend(event) : this.hover(event));
    this.overlay.onpointerup = () => this.finish();
    this.overlay.onpointerleave = () => this.rest(-1);
    this.observer = new ResizeObserver(() => this.draw());
    this.observer.observe(this.root);
    for (const name of ["points", "groups", "is_shown", "legend"]) model.on(`change:${name}`, () => this.read());
    model.on("change:tip", () => this.showTip());
    this.read();
    this.showTip();
  }

  toPixels(x, y) { return [MARGIN + x * (this.width - 2 * MARGIN), MARGIN + y * (this.height - 2 * MARGIN)]; }
  toMap(x, y) { return [(x - MARGIN) / (this.width - 2 * MARGIN), (y - MARGIN) / (this.height - 2 * MARGIN)]; }

  read() {
    this.points = numbers(Float32Array, this.model.get("points"));
    this.groups = numbers(Uint32Array, this.model.get("groups"));
    this.isShown = numbers(Uint8Array, this.model.get("is_shown"));
    const present = this.model.get("legend").filter(([, , count]) => count);
    this.legend.replaceChildren();
    for (const [name, color, count] of present.slice(0, MOST_NAMES)) {
      const entry = element("span", "", this.legend);
      element("i", "", entry).style.background = color;
      entry.append(`${name} (${count.toLocaleString("en")})`);
    }
    if (present.length > MOST_NAMES) this.legend.append(`and ${present.length - MOST_NAMES} more`);
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    ({ clientWidth: this.width, clientHeight: this.height } = this.root);
    const [pen] = [this.canvas, this.overlay].map((canvas) => {
      Object.assign(canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
      canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
      return canvas.getContext("2d");
    });
    const legend = this.model.get("legend");
    const size = Math.max(1.5, Math.min(7, 150 / Math.sqrt(this.groups.length)));
    const members = legend.map(() => []);
    this.groups.forEach((group, at) => members[group].push(at));
    for (const isShown of [0, 1]) {
      pen.globalAlpha = isShown ? 0.85 : 0.12;
      members.forEach((positions, group) => {
        pen.fillStyle = legend[group][1];
        for (const at of positions.filter((at) => this.isShown[at] === isShown)) {
          const [x, y] = this.toPixels(this.points[2 * at], this.points[2 * at + 1]);
          pen.fillRect(x - size / 2, y - size / 2, size, size);
        }
      });
    }
  }

  hover({ offsetX, offsetY }) {
    const [x, y] = this.toMap(offsetX, offsetY);
    let [nearest, least] = [-1, REACH ** 2];
    for (let at = 0; at < this.groups.length; at++) {
      const distance = ((this.points[2 * at] - x) * this.width) ** 2 + ((this.points[2 * at + 1] - y) * this.height) ** 2;
      if (distance < least) [nearest, least] = [at, distance];
    }
    // In the corner opposite the pointer.
    this.tip.style.inset = `${y > 0.5 ? "0" : "auto"} ${x > 0.5 ? "auto" : "0"} ${y > 0.5 ? "auto" : "0"} ${x > 0.5 ? "0" : "auto"}`;
    this.rest(nearest);
  }

  rest(position) {
    if (position === this.hovered) return;
    this.hovered = position;
    this.showTip();
    clearTimeout(this.timer);
    if (position >= 0) this.timer = setTimeout(() => this.model.send({ type: "hover", position }), 40);
  }

  showTip() {
    const { position, png, caption } = this.model.get("tip");
    this.tip.hidden = position !== this.hovered;
    if (this.tip.hidden) return;
    URL.revokeObjectURL(this.tipImage.src);
    this.tipImage.src = URL.createObjectURL(new Blob([png], { type: "image/png" }));
    this.tipWords.textContent = caption;
  }

  begin(event) {
    if (event.button) return;
    this.overlay.setPointerCapture(event.pointerId);
    this.outline = [[event.offsetX, event.offsetY]];
    this.rest(-1);
  }

  extend({ offsetX, offsetY }) {
    const pen = this.overlay.getContext("2d");
    this.outline.push([offsetX, offsetY]);
    pen.clearRect(0, 0, this.width, this.height);
    pen.strokeStyle = getComputedStyle(this.root).color;
    pen.beginPath();
    for (const [x, y] of this.outline) pen.lineTo(x, y);
    pen.closePath();
    pen.stroke();
  }

  finish() {
    if (!this.outline) return;
    this.model.send({ type: "lasso", outline: this.outline.map(([x, y]) => this.toMap(x, y)) });
    this.overlay.getContext("2d").clearRect(0, 0, this.width, this.height);
    this.outline = null;
  }
}

export default {
  render({ model, el }) {
    const scatter = new Scatter(model, el);
    return () => scatter.observer.disconnect();
  },
};
