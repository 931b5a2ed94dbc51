// These scripts only display figures. Python computes all of them.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// Children are added as nodes or as text, and never read as HTML.
function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const repeat = (count, one) => Array.from({ length: Math.max(count, 0) }, one);
const row = ([label, ...cells]) =>
  make("tr", {}, make("th", { scope: "row" }, label), ...cells.map((cell) => make("td", {}, cell)));
const setRows = (id, rows) => $(id).tBodies[0].replaceChildren(...rows.map(row));
const showOnly = (id, wanted) => [...$(id).children].forEach((child, at) => (child.hidden = at !== wanted));
const chosen = (id) => Number($(id).querySelector(":checked").value);

function fill(id, figures) {
  for (const node of $(id).querySelectorAll("[data-figure]")) {
    if (node.dataset.figure in figures) node.textContent = figures[node.dataset.figure];
  }
  for (const node of "dots" in figures ? $(id).querySelectorAll(".dots") : []) {
    node.replaceChildren(...repeat(100, (_, at) => make("i", { className: at < figures.dots ? "on" : "" })));
  }
}

// A slider picks one of several stops.
function slider(id, stops, start, changed) {
  Object.assign($(id), { min: 0, max: stops - 1, value: start, oninput: changed });
  return () => Number($(id).value);
}
function label(id, shown, spoken = shown) {
  $(`${id}-value`).textContent = shown;
  $(id).setAttribute("aria-valuetext", spoken);
}
const labelOdds = (id, budget) => label(id, "", `${budget.odds} right guesses in 100, epsilon ${budget.epsilon}`);

// Fit a report's chart to the space that it has on this page.
function fitted(spec, width) {
  const legend = { ...spec.config.legend, columns: width < 480 ? 2 : 4 };
  const config = { ...spec.config, legend, font: "system-ui, sans-serif", background: "transparent" };
  const panels = spec.facet.sort.length;
  if (panels === 1 && !spec.facet.sort[0]) return { ...spec.spec, data: spec.data, width, autosize: "fit-x", config };
  const most = Math.max(1, Math.floor(width / 220));
  const columns = Math.min(panels === 4 && most === 3 ? 2 : most, panels, 3 + (panels === 4));
  const labels = spec.resolve.scale ? 62 * columns : 105 + 30 * columns;
  return { ...spec, columns, spec: { ...spec.spec, width: (width - labels) / columns }, config };
}

async function draw(id, spec = $(id).spec) {
  const node = $(id), width = node.clientWidth, turn = Symbol();
  Object.assign(node, { spec, turn, drawnAt: width });
  if (!spec || !width) return;
  const zoom = parseFloat(getComputedStyle(document.documentElement).fontSize) / 14.5, canvas = make("div");
  const options = { renderer: "svg", actions: false, tooltip: false, defaultStyle: false, ast: true };
  const { finalize } = await vegaEmbed(canvas, fitted(spec, width / zoom), options);
  const picture = canvas.querySelector("svg").cloneNode(true);
  finalize();
  picture.style.width = `${picture.getAttribute("width") * zoom}px`;
  if (node.turn === turn) node.replaceChildren(picture);
}
const resizing = new ResizeObserver((changes) => {
  for (const { target } of changes) if (target.clientWidth !== target.drawnAt) requestAnimationFrame(() => draw(target.id));
});
document.querySelectorAll(".chart").forEach((node) => resizing.observe(node));

$("theme").onclick = () => {
  const root = document.documentElement.style;
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = isDark ? "light" : "dark";
};

const mark = (selector, hash) =>
  document.querySelectorAll(selector).forEach((link) => (link.ariaCurrent = link.hash === hash ? "true" : null));
const reading = new IntersectionObserver(
  (changes) => changes.forEach(({ target, isIntersecting }) => isIntersecting && mark(".steps a", `#${target.id}`)),
  { rootMargin: "-40% 0px -59%" },
);
document.querySelectorAll("#learn section, .hero").forEach((node) => reading.observe(node));
