// The page's side of TileGrid. Only the rows in view exist, and Python is asked only for the tiles that they lack.

const GAP = 6; // pixels between tiles
const CAPTION = 18; // pixels below each image
const TALLEST = 8e6; // pixels; browsers cut an element off at about twice that
const REMEMBERED = 300; // tiles
const PATIENCE = 1500; // milliseconds after which missing tiles are asked for again
const POLL_EVERY = 500; // milliseconds, on Colab

// A selection is a list of [start, stop) ranges, so that a million tiles cost as little as one.
const holds = (ranges, position) => ranges.some(([start, stop]) => start <= position && position < stop);
const without = (ranges, position) =>
  ranges.flatMap(([start, stop]) => [[start, Math.min(stop, position)], [Math.max(start, position + 1), stop]])
    .filter(([start, stop]) => start < stop);

class Grid {
  tiles = new Map(); // by position
  cells = new Map();
  patience = PATIENCE;
  id = `wb-${Math.random().toString(36).slice(2)}`;

  constructor(model, el) {
    this.model = model;
    this.root = element("div", "wb-grid", el);
    this.root.classList.toggle("wb-selects", this.selects);
    this.scroller = element("div", "wb-scroller", this.root, {
      role: "listbox", tabindex: 0, "aria-label": model.get("label"), "aria-multiselectable": this.selects,
    });
    this.spacer = element("div", "wb-spacer", this.scroller, { role: "presentation" });
    this.window = element("div", "wb-window", this.spacer, { role: "presentation" });
    this.rows = element("div", "wb-rows", this.window, { role: "presentation" });
    this.large = element("div", "wb-large", this.root, { role: "dialog", "aria-label": "Large view" });
    this.largeBody = element("div", "wb-large-body", this.large);
    const close = element("button", "jupyter-button", this.large);
    close.textContent = "Close";
    close.onclick = () => this.choose({ isLarge: false });

    this.root.onkeydown = (event) => this.onKey(event);
    // JupyterLab would take a Shift-click for selecting cells.
    this.scroller.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation());
    this.scroller.onscroll = () => this.refresh();
    this.observer = new ResizeObserver(() => this.refresh());
    this.observer.observe(this.scroller);
    model.on("change:listing", () => this.reset());
    model.on("change:delivery", () => this.receive());
    for (const name of ["side", "pairs", "large"]) model.on(`change:${name}`, () => this.refresh());
    model.on("change:revision", () => this.askLater()); // Python sends the new tiles by itself
    model.on("change:jump", () => this.jump());
    if (globalThis.google?.colab) this.poller = setInterval(() => this.send({ type: "poll" }), POLL_EVERY);
    this.reset();
    this.receive();
    this.jump();
    this.report("select"); // after a reload of the page, Python must not act on a selection that nobody sees
  }

  get selects() { return this.model.get("selects"); }
  get count() { return this.model.get("count"); }
  get height() { return this.scroller.clientHeight; }
  get fullHeight() { return Math.ceil(this.count / this.columns) * this.rowHeight; }

  get columns() {
    const fitting = Math.max(1, Math.floor((this.scroller.clientWidth + GAP) / (this.model.get("side") + GAP)));
    return this.model.get("pairs") ? Math.max(2, fitting - (fitting % 2)) : fitting;
  }

  // Tiles are square, unless a little less height lets one more row fit.
  get rowHeight() {
    const square = Math.floor((this.scroller.clientWidth + GAP) / this.columns) + CAPTION;
    const rows = Math.max(1, Math.floor((this.height + GAP) / (this.model.get("side") + CAPTION + GAP)));
    return Math.max(CAPTION + 4 * GAP, Math.min(square, Math.floor((this.height + GAP) / rows)));
  }

  // How far the rows move for each pixel of scrolling: more than 1 only past TALLEST.
  get gearing() {
    return this.fullHeight > TALLEST ? (this.fullHeight - this.height) / (TALLEST - this.height) : 1;
  }

  reset() {
    this.forget(0);
    Object.assign(this, { ranges: [], cursor: null, anchor: 0, isLarge: false, asked: "" });
    this.draw();
    this.scroller.scrollTop = 0;
    this.askLater();
  }

  forget(keep) {
    for (const [position, tile] of this.tiles) {
      if (this.tiles.size <= keep) break;
      URL.revokeObjectURL(tile.url);
      this.tiles.delete(position);
    }
  }

  receive() {
    for (const { png, ...tile } of this.model.get("delivery")) {
      if (tile.listing !== this.model.get("listing")) continue;
      URL.revokeObjectURL(this.tiles.get(tile.position)?.url);
      this.tiles.delete(tile.position);
      this.tiles.set(tile.position, { ...tile, url: pngUrl(png) });
    }
    this.forget(Math.max(REMEMBERED, 2 * this.cells.size));
    this.refresh();
  }

  refresh() {
    this.draw();
    const revision = this.model.get("revision");
    const missing = [...this.cells.keys()].filter((position) => this.tiles.get(position)?.revision !== revision);
    const question = `${this.range} ${missing}`;
    if (missing.length) this.askLater();
    else this.patience = PATIENCE;
    if (question === this.asked || !this.height) return;
    this.asked = question;
    this.send({ type: "view", range: this.range, missing });
  }

  // A request or its answer can be lost, as when it crosses a new listing. Each try waits longer, for a busy kernel.
  askLater() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      this.patience = Math.min(1.5 * this.patience, 10 * PATIENCE);
      this.asked = "";
      this.refresh();
    }, this.patience);
  }

  draw() {
    this.range = this.placeRows();
    const [start, stop] = this.range;
    for (const [position, cell] of this.cells) {
      if (position >= start && position < stop) continue;
      cell.remove();
      this.cells.delete(position);
    }
    // Cells that stay are not moved, or a click that began on one would be lost.
    for (let position = stop - 1; position >= start; position--) {
      const next = this.cells.get(position + 1) ?? null;
      if (!this.cells.has(position)) this.cells.set(position, this.rows.insertBefore(this.newCell(position), next));
      this.fill(this.cells.get(position), position);
    }
    this.root.classList.toggle("wb-is-large", this.isLarge);
    this.scroller.setAttribute("aria-activedescendant", this.cells.has(this.cursor) ? `${this.id}-${this.cursor}` : "");
    const { position, html } = this.model.get("large");
    const shown = this.isLarge && position === this.cursor ? html : "";
    if (shown !== this.largeHtml) this.largeBody.innerHTML = this.largeHtml = shown; // Python has escaped its text
  }

  placeRows() {
    if (!this.height) return [0, 0]; // in a tab that is not open
    this.window.style.height = `${this.height}px`;
    this.spacer.style.height = `${Math.min(this.fullHeight - GAP, TALLEST)}px`;
    const top = this.scroller.scrollTop * this.gearing;
    const first = Math.floor(top / this.rowHeight);
    this.rows.style.gridTemplateColumns = `repeat(${this.columns}, minmax(0, 1fr))`;
    this.rows.style.gridAutoRows = `${this.rowHeight - GAP}px`;
    this.rows.style.marginTop = `${first * this.rowHeight - top}px`;
    const last = Math.ceil((top + this.height) / this.rowHeight);
    return [first, last].map((row) => Math.min(this.count, row * this.columns));
  }

  newCell(position) {
    const cell = element("div", "wb-tile", this.rows, {
      id: `${this.id}-${position}`, role: "option", "aria-posinset": position + 1,
    });
    const image = element("img", "", cell, { alt: "", draggable: false });
    image.onload = () => image.classList.toggle("wb-blocky", Math.max(image.naturalWidth, image.naturalHeight) < 100);
    element("div", "wb-words", cell);
    const caption = element("div", "wb-caption", cell);
    element("i", "wb-dot", caption);
    element("b", "", caption);
    element("span", "", caption);
    cell.onclick = (event) => this.pick(position, event.shiftKey, event.ctrlKey || event.metaKey, !this.selects);
    cell.ondblclick = () => this.choose({ isLarge: true });
    return cell;
  }

  fill(cell, position) {
    cell.setAttribute("aria-selected", this.selects && holds(this.ranges, position));
    cell.setAttribute("aria-setsize", this.count);
    cell.classList.toggle("wb-cursor", position === this.cursor);
    const tile = this.tiles.get(position);
    if (cell.tile === tile && cell.title) return;
    const { url = "", title = "", note = "", tip = "Loading", color = "", is_faded: isFaded = false } = tile ?? {};
    const [image, words, caption] = cell.children;
    const [dot, bold, muted] = caption.children;
    if (url) image.src = url;
    else image.removeAttribute("src");
    words.textContent = tile && !url ? tip : "";
    dot.style.background = color;
    dot.hidden = !color;
    bold.textContent = title;
    muted.textContent = note;
    cell.classList.toggle("wb-faded", isFaded);
    cell.title = tip;
    cell.setAttribute("aria-label", tip.replaceAll("\n", ", "));
    cell.tile = tile;
  }

  pick(position, extend = false, toggle = false, isLarge = this.isLarge) {
    let ranges = [[position, position + 1]];
    if (extend && this.selects) {
      ranges = [[Math.min(position, this.anchor), Math.max(position, this.anchor) + 1]];
    } else {
      this.anchor = position;
      if (toggle && this.selects) {
        ranges = holds(this.ranges, position) ? without(this.ranges, position) : [...this.ranges, ...ranges];
      }
    }
    this.choose({ ranges, cursor: position, isLarge });
  }

  choose(changes) {
    Object.assign(this, changes);
    // What is decided in the large view must concern the image that it shows, and no others behind it.
    if (this.isLarge) this.ranges = [[this.cursor, this.cursor + 1]];
    this.draw();
    this.scroller.focus({ preventScroll: true });
    this.report("select");
  }

  jump() {
    const [position] = this.model.get("jump");
    if (position === undefined) return;
    Object.assign(this, { ranges: [[position, position + 1]], cursor: position, anchor: position, isLarge: false });
    this.reveal(position);
    this.report("select");
  }

  reveal(position) {
    this.draw();
    const top = Math.floor(position / this.columns) * this.rowHeight;
    const lowest = top + this.rowHeight - GAP - this.height; // with this much scrolling, the row is at the bottom
    const now = this.scroller.scrollTop * this.gearing;
    this.scroller.scrollTop = Math.min(top, Math.max(now, lowest)) / this.gearing;
    this.refresh();
  }

  move(to, extend) {
    const position = Math.max(0, Math.min(this.count - 1, to));
    this.pick(position, extend && !this.isLarge);
    this.reveal(position);
  }

  // After a decision on one image, the next one is selected.
  decide(key) {
    this.report("key", { key });
    const isSingle = this.ranges.length === 1 && this.ranges[0][1] - this.ranges[0][0] === 1;
    if (isSingle && key !== "u") this.move(this.ranges[0][1]);
  }

  onKey(event) {
    const { key, shiftKey, altKey } = event;
    const withControl = event.ctrlKey || event.metaKey;
    const page = this.columns * Math.max(1, Math.floor(this.height / this.rowHeight));
    const steps = {
      ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns,
      PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity,
    };
    if (altKey || !this.count || event.target.tagName === "BUTTON") return;
    if (key in steps) {
      const isFirstMove = this.cursor === null && Number.isFinite(steps[key]);
      this.move(isFirstMove ? this.range[0] : this.cursor + steps[key], shiftKey);
    } else if (withControl) {
      if (key === "a" && this.selects) this.choose({ ranges: [[0, this.count]], isLarge: false });
      else if (key === "z" && this.selects) this.report("key", { key: "undo" });
      else return;
    } else if ((key === "Enter" || key === " ") && this.cursor !== null) {
      this.choose({ isLarge: !this.isLarge });
    } else if (key === "Escape") {
      this.choose(this.isLarge ? { isLarge: false } : { ranges: [], cursor: null });
    } else if (this.model.get("shortcuts").includes(key.toLowerCase()) && this.ranges.length && !event.repeat) {
      this.decide(key.toLowerCase());
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  report(type, more = {}) {
    this.send({ type, ranges: this.ranges, cursor: this.cursor, isLarge: this.isLarge, ...more });
  }

  send(message) {
    this.model.send({ ...message, listing: this.model.get("listing") });
  }

  close() {
    this.observer.disconnect();
    clearTimeout(this.timer);
    clearInterval(this.poller);
    this.forget(0);
  }
}

export default {
  render({ model, el }) {
    const grid = new Grid(model, el);
    return () => grid.close();
  },
};
