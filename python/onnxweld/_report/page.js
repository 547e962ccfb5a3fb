"use strict";

const ZOOM_STEP = 1.4;
const ZOOM_PER_WHEEL_PIXEL = 1.005;
const LARGEST_SCALE = 4;
const OPENING_SCALE = 0.8;
const SMALLEST_LEGIBLE_SCALE = 0.6;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function showChosen() {
  const chosen = new Set(all(".switch input:checked").map((input) => `${input.name}=${input.value}`));
  for (const part of all("[data-when]")) {
    part.classList.toggle("chosen", part.dataset.when.split(" ").every((choice) => chosen.has(choice)));
  }
}

/** Sorts by a column. Cells with no number go last either way. */
function sortBy(head, order) {
  const table = head.closest("table");
  for (const other of all("th", table)) other.ariaSort = other === head ? order : null;
  const sign = order === "ascending" ? 1 : -1;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = head.matches(".number")
    ? (a, b) => !a.dataset.key - !b.dataset.key || sign * (a.dataset.key - b.dataset.key) || 0
    : (a, b) => sign * collator.compare(a.textContent, b.textContent);
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[head.cellIndex]);
  table.tBodies[0].append(...cells.sort(compare).map((cell) => cell.parentElement));
}

/** Sorts the section's other tables too, so that the order outlasts a turn of a switch. */
function sortOnClick(head) {
  const first = head.matches(".number") && head.cellIndex > 0 ? "descending" : "ascending";
  const order = { ascending: "descending", descending: "ascending" }[head.ariaSort] ?? first;
  for (const same of all("th", head.closest("section"))) {
    if (same.textContent === head.textContent) sortBy(same, order);
  }
}

/** Keeps the rows whose text, figures aside, has every word that was typed. */
function filterBy(box) {
  const words = box.value.toLowerCase().split(/\s+/);
  for (const table of all("table", box.closest("section"))) {
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const text = all("td:not([data-key])", row).map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    table.classList.toggle("empty", rows.every((row) => row.hidden));
  }
}

/** A drawing in a frame that scrolls. Zooming resizes the drawing, and panning scrolls the frame. */
class Viewer {
  constructor(element) {
    this.frame = element.querySelector(".drawing");
    this.svg = this.frame.querySelector("svg");
    this.size = this.svg.getBoundingClientRect();
    this.scale = 1;
    this.frame.style.height = `${this.frame.offsetHeight}px`;
    this.listen(element);
    this.svg.querySelector(".node")?.before(...all(".edge", this.svg)); // So that no line crosses a node's text.

    const opening = element.querySelector("[data-place]");
    if (this.fit >= SMALLEST_LEGIBLE_SCALE || !opening) this.zoom(this.fit);
    else this.goTo(opening.dataset.place);
  }

  listen(element) {
    for (const button of all("[data-place]", element)) button.onclick = () => this.goTo(button.dataset.place);
    for (const button of all("[data-zoom]", element)) {
      button.onclick = () =>
        this.zoom({ in: this.scale * ZOOM_STEP, out: this.scale / ZOOM_STEP, fit: this.fit }[button.dataset.zoom]);
    }
    this.frame.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(this.scale * ZOOM_PER_WHEEL_PIXEL ** -event.deltaY, { x: event.clientX, y: event.clientY });
    };
    this.frame.onpointermove = (event) => {
      if (event.pointerType !== "mouse" || event.buttons !== 1 || !this.svg.contains(event.target)) return;
      getSelection().removeAllRanges();
      this.frame.scrollBy(-event.movementX, -event.movementY);
    };
  }

  get fit() {
    return Math.min(1, this.frame.clientWidth / this.size.width, this.frame.clientHeight / this.size.height);
  }

  /** Sets the scale, and keeps what is under the point `fixed` there. */
  zoom(scale, fixed = middleOf(this.frame)) {
    const before = this.svg.getBoundingClientRect();
    this.scale = Math.min(Math.max(scale, this.fit), LARGEST_SCALE);
    this.svg.style.width = `${this.size.width * this.scale}px`;
    this.svg.style.height = `${this.size.height * this.scale}px`;
    const after = this.svg.getBoundingClientRect();
    const growth = after.width / before.width;
    this.frame.scrollBy(
      after.x + (fixed.x - before.x) * growth - fixed.x,
      after.y + (fixed.y - before.y) * growth - fixed.y,
    );
  }

  goTo(selector) {
    this.zoom(OPENING_SCALE);
    const [place, middle] = [middleOf(this.svg.querySelector(selector) ?? this.svg), middleOf(this.frame)];
    this.frame.scrollBy(place.x - middle.x, place.y - middle.y);
  }
}

function middleOf(element) {
  const box = element.getBoundingClientRect();
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

showChosen();
addEventListener("pageshow", showChosen); // By then the browser has restored the switches of a page gone back to.
for (const input of all(".switch input")) input.onchange = showChosen;
for (const head of all("th[data-opens-sorted]")) sortBy(head, "descending");
for (const head of all("th")) head.onclick = () => sortOnClick(head);
for (const box of all("input[type=search]")) box.oninput = () => filterBy(box);
for (const element of all(".viewer")) new Viewer(element);
