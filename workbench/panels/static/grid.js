// The page's side of TileGrid. Only the rows in view exist, and Python is asked only for the tiles that they lack.

const GAP = 6; // pixels between tiles
const CAPTION = 46; // pixels below each image, where the grid scrolls
const TALLEST = 8e6; // pixels; browsers cut an element off at about twice that
const REMEMBERED = 600; // tiles

function element(tag, className, parent, attributes = {}) {
  const made = parent.appendChild(document.createElement(tag));
  made.className = className;
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A selection is a list of [start, stop) ranges, so that a million tiles cost as little as one.
const holds = (ranges, at) => ranges.some(([start, stop]) => start <= at && at < stop);
const without = (ranges, at) =>
  ranges.flatMap(([start, stop]) => [[start, Math.min(stop, at)], [Math.max(start, at + 1), stop]])
    .filter(([start, stop]) => start < stop);

class Grid {
  tiles = new Map(); // by position
  cells = new Map();
  id = `wb-${Math.random().toString(36).slice(2)}`;

  constructor(model, el) {
    this.model = model;
    // JupyterLab would take the keys for its own shortcuts, and "d d" deletes the cell.
    this.root = element("div", "wb-grid", el, { "data-lm-suppress-shortcuts": "true" });
    this.scroller = element("div", "wb-scroller", this.root, {
      role: "listbox", tabindex: 0, "aria-label": model.get("label"), "aria-multiselectable": this.scrolls,
    });
    this.spacer = element("div", "wb-spacer", this.scroller, { role: "presentation" });
    this.window = element("div", "wb-window", this.spacer, { role: "presentation" });
    this.rows = element("div", "wb-rows", this.window, { role: "presentation" });
    this.large = element("div", "wb-large", this.root, { role: "dialog", "aria-label": "Large view" });
    const close = element("button", "jupyter-button", this.large);
    close.textContent = "Close";
    close.onclick = () => this.choose({ isLarge: false });
    this.largeBody = element("div", "", this.large);
    this.root.classList.toggle("wb-scrolls", this.scrolls);

    this.root.onkeydown = (event) => this.onKey(event);
    this.scroller.onscroll = () => this.refresh();
    this.observer = new ResizeObserver(() => this.refresh());
    this.observer.observe(this.scroller);
    model.on("change:listing", () => this.reset());
    model.on("change:delivery", () => this.receive());
    model.on("change:columns", () => this.reveal(this.cursor ?? this.range[0]));
    model.on("change:large", () => this.draw());
    model.on("change:jump", () => this.jump());
    model.on("msg:custom", (message) => message.do === "focus" && this.scroller.focus({ preventScroll: true }));
    this.reset();
    this.receive();
    this.jump();
    this.report("select"); // after a reload of the page, Python must not act on a selection that nobody sees
  }

  get scrolls() { return this.model.get("height") > 0; }
  get count() { return this.model.get("count"); }
  get columns() { return this.model.get("columns"); }
  get rowHeight() { return Math.ceil((this.scroller.clientWidth + GAP) / this.columns) + CAPTION; }
  get fullHeight() { return Math.ceil(this.count / this.columns) * this.rowHeight; }

  // How far the rows move for each pixel of scrolling: more than 1 only past TALLEST.
  get gearing() {
    const view = this.model.get("height");
    return this.fullHeight > TALLEST ? (this.fullHeight - view) / (TALLEST - view) : 1;
  }

  reset() {
    this.forget(0);
    Object.assign(this, { ranges: [], cursor: null, anchor: 0, isLarge: false, asked: "" });
    this.draw();
    this.scroller.scrollTop = 0;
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
      URL.revokeObjectURL(this.tiles.get(tile.position)?.url);
      tile.url = png.byteLength ? URL.createObjectURL(new Blob([png], { type: "image/png" })) : "";
      this.tiles.delete(tile.position);
      this.tiles.set(tile.position, tile);
    }
    this.forget(REMEMBERED);
    this.refresh();
  }

  refresh() {
    this.draw();
    const revision = this.model.get("revision");
    const missing = [...this.cells.keys()].filter((position) => this.tiles.get(position)?.revision !== revision);
    const question = `${revision} ${this.range} ${missing}`;
    if (question === this.asked || !this.scroller.clientWidth) return;
    this.asked = question;
    if (this.scrolls || missing.length) this.send({ type: "view", range: this.range, missing });
  }

  draw() {
    this.range = this.scrolls ? this.placeRows() : [0, this.count];
    this.rows.style.gridTemplateColumns = `repeat(${this.columns}, minmax(0, 1fr))`;
    const [start, stop] = this.range;
    for (const [position, cell] of this.cells) {
      if (position >= start && position < stop) continue;
      cell.remove();
      this.cells.delete(position);
    }
    // Cells that stay are not moved, or a click that began on one would be lost.
    for (let position = stop - 1, next = null; position >= start; position--) {
      if (!this.cells.has(position)) this.cells.set(position, this.rows.insertBefore(this.newCell(position), next));
      next = this.cells.get(position);
      this.fill(next, position);
    }
    this.root.classList.toggle("wb-is-large", this.isLarge);
    this.scroller.setAttribute("aria-activedescendant", this.cells.has(this.cursor) ? `${this.id}-${this.cursor}` : "");
    const { position, html } = this.model.get("large");
    const shown = this.isLarge && position === this.cursor ? html : "";
    if (shown !== this.largeHtml) this.largeBody.innerHTML = this.largeHtml = shown; // Python has escaped its text
  }

  placeRows() {
    const view = this.model.get("height");
    this.scroller.style.height = this.window.style.height = `${view}px`;
    this.spacer.style.height = `${Math.min(this.fullHeight, TALLEST)}px`;
    if (!this.scroller.clientWidth) return [0, 0]; // in a tab that is not open
    const top = this.scroller.scrollTop * this.gearing;
    const first = Math.floor(top / this.rowHeight);
    this.rows.style.gridAutoRows = `${this.rowHeight - GAP}px`;
    this.rows.style.marginTop = `${first * this.rowHeight - top}px`;
    return [first, Math.ceil((top + view) / this.rowHeight)].map((row) => Math.min(this.count, row * this.columns));
  }

  newCell(position) {
    const cell = element("div", "wb-tile tex2jax_ignore mathjax_ignore", this.rows, {
      id: `${this.id}-${position}`, role: "option", "aria-posinset": position + 1,
    });
    const image = element("img", "", cell, { alt: "", draggable: false });
    image.onload = () => image.classList.toggle("wb-tiny", Math.max(image.naturalWidth, image.naturalHeight) < 100);
    element("div", "wb-caption", cell);
    element("div", "wb-mark", cell);
    cell.onclick = (event) => this.pick(position, event.shiftKey, event.ctrlKey || event.metaKey, !this.scrolls);
    cell.ondblclick = () => this.choose({ isLarge: true });
    return cell;
  }

  fill(cell, position) {
    cell.setAttribute("aria-selected", holds(this.ranges, position));
    cell.setAttribute("aria-setsize", this.count);
    cell.classList.toggle("wb-cursor", position === this.cursor);
    const tile = this.tiles.get(position);
    if (cell.tile === tile && cell.title) return;
    const { url = "", caption = "", mark = "" } = tile ?? {};
    const [image, words, badge] = cell.children;
    if (url) image.src = url;
    else image.removeAttribute("src");
    words.textContent = caption;
    badge.textContent = cell.dataset.mark = mark;
    cell.classList.toggle("wb-words", Boolean(tile) && !url);
    cell.title = tile ? `${caption}\n${mark}`.trim() : "Loading";
    cell.setAttribute("aria-label", cell.title.replaceAll("\n", ", "));
    cell.tile = tile;
  }

  pick(position, extend = false, toggle = false, isLarge = this.isLarge) {
    let ranges = [[position, position + 1]];
    if (extend && this.scrolls) {
      ranges = [[Math.min(position, this.anchor), Math.max(position, this.anchor) + 1]];
    } else {
      this.anchor = position;
      if (toggle && this.scrolls) {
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
    if (changes.isLarge) this.large.scrollIntoView({ block: "nearest" });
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
    if (this.scrolls) {
      const top = Math.floor(position / this.columns) * this.rowHeight;
      const lowest = Math.min(top, top + this.rowHeight - this.model.get("height"));
      const now = this.scroller.scrollTop * this.gearing;
      this.scroller.scrollTop = Math.min(top, Math.max(now, lowest)) / this.gearing;
    }
    this.refresh();
  }

  move(to, extend) {
    const position = Math.max(0, Math.min(this.count - 1, to));
    this.pick(position, extend && !this.isLarge);
    this.reveal(position);
  }

  onKey(event) {
    const { key, shiftKey, altKey } = event;
    const withControl = event.ctrlKey || event.metaKey;
    const page = this.columns * Math.max(1, Math.floor(this.model.get("height") / this.rowHeight));
    const steps = {
      ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns,
      PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity,
    };
    if (altKey) return;
    if (/^\S$/.test(key) && !withControl) event.stopPropagation(); // X would cut the cell
    if (!this.count || event.target.tagName === "BUTTON") return;
    if (key in steps) {
      this.move(this.cursor === null && Number.isFinite(steps[key]) ? this.range[0] : this.cursor + steps[key], shiftKey);
    } else if (withControl && key === "a" && this.scrolls) {
      this.choose({ ranges: [[0, this.count]], isLarge: false });
    } else if (withControl) {
      return this.passOn(event);
    } else if ((key === "Enter" || key === " ") && !shiftKey && this.cursor !== null) {
      this.choose({ isLarge: !this.isLarge });
    } else if (key === "Escape") {
      this.choose(this.isLarge ? { isLarge: false } : { ranges: [], cursor: null });
    } else if (key.toLowerCase() in this.model.get("shortcuts") && this.ranges.length && !event.repeat) {
      this.report("key", { key: key.toLowerCase() });
      const isSingle = this.ranges.length === 1 && this.ranges[0][1] - this.ranges[0][0] === 1;
      if (isSingle && key.toLowerCase() !== "u") this.move(this.ranges[0][1]);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  // Such as Ctrl+S, which is still JupyterLab's.
  passOn(event) {
    const copy = new KeyboardEvent("keydown", event);
    if (!this.root.parentElement.dispatchEvent(copy)) event.preventDefault();
  }

  report(type, more = {}) {
    this.send({ type, ranges: this.ranges, cursor: this.cursor, isLarge: this.isLarge, ...more });
  }

  send(message) {
    this.model.send({ ...message, listing: this.model.get("listing") });
  }

  close() {
    this.observer.disconnect();
    this.forget(0);
  }
}

export default {
  render({ model, el }) {
    const grid = new Grid(model, el);
    return () => grid.close();
  },
};
