// The page's side of Scatter.

const MARGIN = 12; // pixels
const REACH = 12; // pixels from the pointer, within which a point shows its image
const MOST_ZOOM = 200;
const MOST_NAMES = 12;

const numbers = (Kind, view) => new Kind(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));

class Scatter {
  view = new DOMMatrix(); // the zoom and the pan
  lasso = []; // its corners in pixels, while it is being drawn
  isPanning = false;
  spots = []; // where each point is drawn, in pixels
  hovered = -1;

  constructor(model, el) {
    this.model = model;
    this.root = element("div", "wb-map", el);
    this.canvas = element("canvas", "", this.root, { role: "img", "aria-label": "Map of the images" });
    this.tip = element("div", "wb-tip", this.root);
    this.tipImage = element("img", "", this.tip, { alt: "" });
    this.tipWords = element("div", "", this.tip);
    this.legend = element("div", "wb-legend", this.root);
    element("div", "wb-map-help", this.root).textContent =
      "Drag around images to list them. Scroll to zoom, Shift-drag to pan, double-click to see all.";

    this.canvas.onpointerdown = (event) => this.begin(event);
    this.canvas.onpointermove = (event) => this.follow(event);
    this.canvas.onpointerup = () => this.finish();
    this.canvas.onpointerleave = () => this.rest(-1);
    this.canvas.ondblclick = () => this.look(new DOMMatrix());
    this.canvas.onwheel = (event) => this.zoom(event);
    this.observer = new ResizeObserver(() => this.look());
    this.observer.observe(this.root);
    for (const name of ["points", "groups", "is_shown", "legend"]) model.on(`change:${name}`, () => this.read());
    model.on("change:tip", () => this.showTip());
    this.read();
    this.showTip();
  }

  // The points run from 0 to 1 along both axes.
  get toPixels() {
    return this.view.translate(MARGIN, MARGIN).scale(this.root.clientWidth - 2 * MARGIN, this.root.clientHeight - 2 * MARGIN);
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
    this.look();
  }

  look(view = this.view) {
    this.view = view;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.canvas.width = this.root.clientWidth * devicePixelRatio;
    this.canvas.height = this.root.clientHeight * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const legend = this.model.get("legend");
    const size = Math.max(1.5, Math.min(7, 200 * Math.sqrt(this.view.a / this.groups.length)));
    const { a: width, d: height, e: left, f: top } = this.toPixels;
    this.spots = Array.from(this.groups, (_, position) => [
      left + this.points[2 * position] * width,
      top + this.points[2 * position + 1] * height,
    ]);
    for (const isShown of [0, 1]) {
      pen.globalAlpha = isShown ? 0.9 : 0.25;
      this.spots.forEach(([x, y], position) => {
        if (this.isShown[position] !== isShown) return;
        pen.fillStyle = legend[this.groups[position]]?.[1];
        if (size < 3) return pen.fillRect(x - size / 2, y - size / 2, size, size); // much quicker than a circle
        pen.beginPath();
        pen.arc(x, y, size / 2, 0, 2 * Math.PI);
        pen.fill();
      });
    }
    pen.strokeStyle = getComputedStyle(this.root).color;
    pen.beginPath();
    for (const { x, y } of this.lasso) pen.lineTo(x, y);
    pen.closePath();
    pen.stroke();
  }

  // The point under the pointer stays where it is.
  zoom(event) {
    event.preventDefault();
    const factor = Math.min(MOST_ZOOM / this.view.a, Math.exp(-event.deltaY / 400));
    const view = new DOMMatrix().scale(factor, factor, 1, event.offsetX, event.offsetY).multiply(this.view);
    this.look(view.a > 1 ? view : new DOMMatrix());
    this.rest(-1);
  }

  begin(event) {
    event.preventDefault(); // JupyterLab would take a Shift-click for selecting cells
    this.canvas.setPointerCapture(event.pointerId);
    this.isPanning = event.shiftKey || event.button === 1;
    if (!this.isPanning && event.button === 0) this.lasso = [{ x: event.offsetX, y: event.offsetY }];
    this.rest(-1);
  }

  follow({ offsetX: x, offsetY: y, movementX, movementY }) {
    if (this.isPanning) {
      this.look(new DOMMatrix().translate(movementX, movementY).multiply(this.view));
    } else if (this.lasso.length) {
      this.lasso.push({ x, y });
      this.look();
    } else {
      this.hover(x, y);
    }
  }

  finish() {
    const toPoints = this.toPixels.inverse();
    const outline = this.lasso.map((corner) => toPoints.transformPoint(corner)).map(({ x, y }) => [x, y]);
    if (outline.length) this.model.send({ type: "lasso", outline });
    this.lasso = [];
    this.isPanning = false;
    this.look();
    focusGrid(this.root);
  }

  hover(pointerX, pointerY) {
    let nearest = -1;
    let least = REACH;
    this.spots.forEach(([x, y], position) => {
      const distance = Math.hypot(x - pointerX, y - pointerY);
      if (distance >= least) return;
      nearest = position;
      least = distance;
    });
    // The tip stands beside the pointer, toward the middle of the map.
    this.tip.style.left = `${pointerX + (pointerX > this.root.clientWidth / 2 ? -144 : 16)}px`;
    this.tip.style.top = `${pointerY + (pointerY > this.root.clientHeight / 2 ? -164 : 16)}px`;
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
