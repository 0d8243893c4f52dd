// The page's side of RowList.

const ICONS = { "Move up": "↑", "Move down": "↓", Remove: "✕" };

function drawRow(model, item, row, position) {
  const button = (className, parent, name, attributes) => {
    const made = element("button", className, parent, attributes);
    made.onclick = ({ detail }) => {
      model.send({ row: position, label: row.label, button: name });
      panelOf(made).focus({ preventScroll: true }); // this row is about to be replaced
      if (detail) focusGrid(made);
    };
    return made;
  };
  item.replaceChildren();
  item.className = row.action ? "wb-item" : "wb-list-heading";
  if (!row.action) return item.append(row.label);
  item.classList.toggle("wb-is-chosen", row.is_chosen);
  item.classList.toggle("wb-is-off", row.is_on === false);
  item.style.marginLeft = `${12 * row.depth}px`;
  if (row.is_on !== null) {
    button("wb-switch", item, "switch", { role: "switch", "aria-checked": row.is_on, "aria-label": row.label });
  }
  const main = button("wb-main", item, "", { title: `${row.label}\n${row.tip}`.trim(), "aria-pressed": row.is_chosen });
  if (row.color) element("i", "wb-dot", main).style.background = row.color;
  element("span", "wb-name", main).textContent = row.label;
  if (row.key) element("kbd", "", main).textContent = row.key;
  element("span", "wb-note", main).textContent = row.note;
  for (const name of row.buttons.filter((name) => name in ICONS)) {
    button("wb-icon", item, name, { title: name, "aria-label": name }).textContent = ICONS[name];
  }
}

// The page empties this box itself. Python's answer would come later, and erase what was typed since.
function drawAdder(model, el, prompt) {
  const box = element("input", "wb-adder", el, { type: "text", placeholder: `+ ${prompt}`, "aria-label": prompt });
  box.onkeydown = ({ key, isComposing }) => {
    if (key !== "Enter" || isComposing) return;
    model.send({ typed: box.value });
    box.value = "";
  };
}

export default {
  render({ model, el }) {
    const list = element("div", "wb-list", el, { role: "group", "aria-label": model.get("label") });
    if (model.get("prompt")) drawAdder(model, el, model.get("prompt"));
    // A row that has not changed is left alone, or a click that began on it would be lost.
    const draw = () => {
      const rows = model.get("rows");
      while (list.children.length > rows.length) list.lastChild.remove();
      rows.forEach((row, position) => {
        const item = list.children[position] ?? element("div", "", list);
        const drawn = JSON.stringify(row);
        if (item.drawn !== drawn) drawRow(model, item, row, position);
        item.drawn = drawn;
      });
    };
    model.on("change:rows", draw);
    draw();
  },
};
