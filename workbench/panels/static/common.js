// What the components share. Python puts this in front of each of them.

function element(tag, className, parent, attributes = {}) {
  const made = parent.appendChild(document.createElement(tag));
  made.className = className;
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const pngUrl = (png) => (png.byteLength ? URL.createObjectURL(new Blob([png], { type: "image/png" })) : "");

const panelOf = (node) => node.closest?.(".wb-panel");

// Give the keys to the grid that selects, if this panel shows one and no menu is open.
function focusGrid(node) {
  const panel = panelOf(node);
  if (!panel?.querySelector(".wb-open")) panel?.querySelector(".wb-selects .wb-scroller")?.focus({ preventScroll: true });
}

function closeMenus(panel) {
  for (const button of panel?.querySelectorAll(".wb-open") ?? []) button.click();
}

function watchPanels() {
  let typedIn = null; // someone who steps through a dropdown with the keys stays in it
  const listen = (type, handler) => window.addEventListener(type, handler, true); // ahead of JupyterLab's own
  listen("pointerdown", (event) => {
    typedIn = null;
    panelOf(event.target)?.setAttribute("tabindex", "-1"); // or a click on its background would focus the cell
    if (!event.target.closest?.(".wb-menu, button")) closeMenus(panelOf(event.target));
  });
  listen("keydown", (event) => {
    const panel = panelOf(event.target);
    if (!panel) return;
    typedIn = event.target;
    // JupyterLab takes plain keys for its shortcuts: M turns the cell into Markdown, and D, D deletes it.
    // They match any focused element, so marking the panel around it would not be enough.
    event.target.setAttribute("data-lm-suppress-shortcuts", "true");
    if (event.key === "Escape") closeMenus(panel);
    if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      panel.closest(".jp-Cell")?.dispatchEvent(new KeyboardEvent("keydown", event)); // saving is still JupyterLab's
    }
  });
  listen("change", ({ target }) => target.tagName === "SELECT" && target !== typedIn && focusGrid(target));
  // A button may vanish with its click, and the focus would then fall to the notebook.
  listen("click", ({ target, detail }) => {
    if (!detail || !target.closest?.(".wb-panel button") || target.closest(".wb-list")) return;
    panelOf(target).focus({ preventScroll: true });
    focusGrid(target);
  });
}

if (!globalThis.workbenchWatchesPanels) watchPanels();
globalThis.workbenchWatchesPanels = true;
