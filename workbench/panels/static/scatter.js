// The page's side of Scatter. The points are drawn on one canvas, and the lasso on another above it.

const MARGIN = 12; // pixels
const REACH = 12; // pixels from the pointer, within which a point shows its image
const MOST_ZOOM = 200;
const MOST_NAMES = 12;

const numbers = (Kind, view) => new Kind(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));

class Scatter {
  view = { zoom: 1, left: 0, top: 0 }; // left and top are in pixels
  outline = null; // of the lasso that is being drawn, in pixels
  isDragging = false;
  hovered = -1;

  constructor(model, el) {
    this.model = model;
    this.root = element("div", "wb-map", el);
    this.canvas = element("canvas", "", this.root);
    this.overlay = element("canvas", "", this.root, { role: "img", "aria-label": "Map of the images" });
    this.tip = element("div", "wb-tip", this.root);
    this.tipImage = element("img", "", this.tip, { alt: "" });
    this.tipWords = element("div", "", this.tip);
    this.legend = element("div", "wb-legend", this.root);
    element("div", "wb-map-help", this.root).textContent =
      "Drag around images to list them. Scroll to zoom, Shift-drag to pan, double-click to see all.";

    this.overlay.onpointerdown = (event) => this.begin(event);
    this.overlay.onpointermove = (event) => this.follow(event);
    this.overlay.onpointerup = () => this.finish();
    this.overlay.onpointerleave = () => this.rest(-1);
    this.overlay.ondblclick = () => this.look({ zoom: 1, left: 0, top: 0 });
    this.overlay.addEventListener("wheel", (event) => this.zoom(event), { passive: false });
    this.observer = new ResizeObserver(() => this.draw());
    this.observer.observe(this.root);
    for (const name of ["points", "groups", "is_shown", "legend"]) model.on(`change:${name}`, () => this.read());
    model.on("change:tip", () => this.showTip());
    this.read();
    this.showTip();
  }

  get scale() { return [this.width, this.height].map((side) => (side - 2 * MARGIN) * this.view.zoom); }
  get origin() { return [MARGIN + this.view.left, MARGIN + this.view.top]; }

  toMap(x, y) {
    return [x, y].map((pixel, axis) => (pixel - this.origin[axis]) / this.scale[axis]);
  }

  read() {
    this.points = numbers(Float32Array, this.model.get("points"));
    this.groups = numbers(Uint32Array, this.model.get("groups"));
    this.isShown = numbers(Uint8Array, this.model.get("is_shown"));
    const present = new Set(this.groups);
    this.legend.replaceChildren();
    for (const [name, color] of this.model.get("legend").filter((_, group) => present.has(group)).slice(0, MOST_NAMES)) {
      const entry = element("span", "", this.legend);
      element("i", "wb-dot", entry).style.background = color;
      entry.append(name);
    }
    this.look(this.view);
  }

  look(view) {
    this.view = view;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.width = this.root.clientWidth;
    this.height = this.root.clientHeight;
    for (const canvas of [this.canvas, this.overlay]) {
      canvas.width = this.width * devicePixelRatio;
      canvas.height = this.height * devicePixelRatio;
      canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
    }
    const pen = this.canvas.getContext("2d");
    const legend = this.model.get("legend");
    const size = Math.max(1.5, Math.min(7, (200 * Math.sqrt(this.view.zoom)) / Math.sqrt(this.groups.length)));
    const [left, top] = this.origin;
    const [width, height] = this.scale;
    for (const isShown of [0, 1]) {
      pen.globalAlpha = isShown ? 0.9 : 0.25;
      this.groups.forEach((group, position) => {
        if (this.isShown[position] !== isShown) return;
        pen.fillStyle = legend[group]?.[1];
        const x = left + this.points[2 * position] * width;
        const y = top + this.points[2 * position + 1] * height;
        if (size < 3) return pen.fillRect(x - size / 2, y - size / 2, size, size); // much quicker than a circle
        pen.beginPath();
        pen.arc(x, y, size / 2, 0, 2 * Math.PI);
        pen.fill();
      });
    }
  }

  // The point under the pointer stays where it is.
  zoom(event) {
    event.preventDefault();
    const zoom = Math.max(1, Math.min(MOST_ZOOM, this.view.zoom * Math.exp(-event.deltaY / 400)));
    const moved = (pixel, offset) => (zoom === 1 ? 0 : pixel - MARGIN - ((pixel - MARGIN - offset) * zoom) / this.view.zoom);
    this.look({ zoom, left: moved(event.offsetX, this.view.left), top: moved(event.offsetY, this.view.top) });
    this.rest(-1);
  }

  begin(event) {
    event.preventDefault(); // JupyterLab would take a Shift-click for selecting cells
    this.overlay.setPointerCapture(event.pointerId);
    this.isDragging = event.shiftKey || event.button === 1;
    this.outline = this.isDragging || event.button ? null : [[event.offsetX, event.offsetY]];
    this.rest(-1);
  }

  follow({ offsetX, offsetY, movementX, movementY }) {
    if (this.isDragging) this.look({ ...this.view, left: this.view.left + movementX, top: this.view.top + movementY });
    else if (this.outline) this.extend(offsetX, offsetY);
    else this.hover(offsetX, offsetY);
  }

  extend(x, y) {
    const pen = this.overlay.getContext("2d");
    this.outline.push([x, y]);
    pen.clearRect(0, 0, this.width, this.height);
    pen.strokeStyle = getComputedStyle(this.root).color;
    pen.beginPath();
    for (const corner of this.outline) pen.lineTo(...corner);
    pen.closePath();
    pen.stroke();
  }

  finish() {
    if (this.outline) this.model.send({ type: "lasso", outline: this.outline.map((corner) => this.toMap(...corner)) });
    this.overlay.getContext("2d").clearRect(0, 0, this.width, this.height);
    this.outline = null;
    this.isDragging = false;
    focusGrid(this.root);
  }

  hover(pointerX, pointerY) {
    const [x, y] = this.toMap(pointerX, pointerY);
    const [width, height] = this.scale;
    let nearest = -1;
    let least = REACH;
    for (let position = 0; position < this.groups.length; position++) {
      const distance = Math.hypot((this.points[2 * position] - x) * width, (this.points[2 * position + 1] - y) * height);
      if (distance >= least) continue;
      nearest = position;
      least = distance;
    }
    // Beside the pointer, toward the middle of the map.
    this.tip.style.left = `${pointerX + (pointerX > this.width / 2 ? -144 : 16)}px`;
    this.tip.style.top = `${pointerY + (pointerY > this.height / 2 ? -164 : 16)}px`;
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
    const { position, png, tip } = this.model.get("tip");
    this.tip.hidden = position !== this.hovered;
    if (this.tip.hidden) return;
    URL.revokeObjectURL(this.tipImage.src);
    this.tipImage.src = pngUrl(png);
    this.tipWords.textContent = tip;
  }
}

export default {
  render({ model, el }) {
    const scatter = new Scatter(model, el);
    return () => scatter.observer.disconnect();
  },
};
