const bust = () => make("i", { className: "bust" });
const anyOf = (items) => items[Math.floor(Math.random() * items.length)];
document.querySelector(".crowd").append(...repeat(72, bust));

function booth({ throws, spins }) {
  const [first, second] = $("coin-pair").children, needle = $("spinner").firstChild;
  const side = (isHeads) => (isHeads ? "Heads" : "Tails");
  let turns = 0;

  function show(faces, words, says) {
    [first.textContent, second.textContent] = faces.map((face) => face || "?");
    second.classList.toggle("unused", Boolean(faces[0] && !faces[1]));
    $("throw-words").textContent = words;
    $("said").textContent = says === null ? "…" : says ? "Yes" : "No";
    $("said-words").textContent = says === null ? "" : "Truth or chance? They cannot tell.";
  }
  function reset() {
    const spinning = chosen("device") === 1;
    $("coin-pair").hidden = $("rule-coins").hidden = spinning;
    $("spinner").hidden = $("rule-spinner").hidden = !spinning;
    $("throw").textContent = spinning ? "Spin" : "Flip the coins";
    show(["", ""], "", null);
  }
  function flip(isYes) {
    const toss = anyOf(throws);
    const words = toss.first ? "Heads, so you tell the truth." : "Tails, so the second coin answers for you.";
    show([side(toss.first), toss.first ? "" : side(toss.second)], words, toss.says[isYes ? "yes" : "no"]);
    if (matchMedia("(prefers-reduced-motion)").matches) return;
    for (const coin of toss.first ? [first] : [first, second]) coin.animate({ rotate: ["x 0turn", "x 2turn"] }, 400);
  }
  function spin(isYes) {
    const isReal = anyOf(spins);
    needle.style.rotate = `${720 * ++turns + (isReal ? 10 + 250 * Math.random() : 280 + 70 * Math.random())}deg`;
    const words = isReal ? "The large part: “Have you cheated?”" : "The stripes: “Have you never cheated?”";
    show(["", ""], words, isReal === isYes);
  }
  $("throw").onclick = () => [flip, spin][chosen("device")](chosen("secret") === 0);
  $("booth").onchange = reset;
  reset();
}

function survey(lesson) {
  const people = slider("people", lesson.people.length, lesson.people.indexOf(100), show);
  const truthful = slider("truthful", lesson.designs.length, lesson.start, show);
  const ignoring = slider("ignoring", lesson.ignoring.length, 0, show);
  let crowd = 0;

  function show() {
    const design = lesson.designs[truthful()], asked = lesson.people[people()].toLocaleString("en");
    const path = design.surveys[crowd % design.surveys.length][ignoring()].slice(0, people() + 1);
    const [yes, estimate, low, high] = path.at(-1);
    label("people", asked);
    label("ignoring", `${lesson.ignoring[ignoring()]}%`);
    labelOdds("truthful", design);
    fill("survey", { ...design, bias: design.bias[ignoring()], people: asked, yes: yes.toLocaleString("en") });
    fill("survey", { estimate: `${estimate}%`, low: `${low}%`, high: `${high}%` });
    $("obeyed").hidden = ignoring() > 0;
    $("disobeyed").hidden = !ignoring();
    const values = path.map(([, estimate, low, high], at) => ({ people: lesson.people[at], estimate, low, high }));
    draw("survey-chart", { ...lesson.chart, data: { values } });
  }
  $("resurvey").onclick = () => { crowd++; show(); };
  show();
}

const card = (className, age, lines, ...more) =>
  make("li", { className }, bust(), make("b", {}, age), ...lines.map((line) => make("span", {}, line)), ...more);

function riddle({ people, table, clues }) {
  const age = slider("age", clues[0].values.length, 50, show);
  // The table's medians give these two away outright, at these clues.
  const GIVEN = { 4: 0, 3: 2 };
  let at = 0;

  function show() {
    const clue = clues[at], fits = clue?.values[age()] === clue?.target;
    const isKnown = (who) => GIVEN[who] <= at || clues.slice(0, at + fits).some((each) => each.who === who);
    $("block-people").replaceChildren(...people.map((person, who) => {
      const lines = [person.race, person.sex, clue ? "" : person.status];
      if (isKnown(who)) return card("exposed", person.age, lines);
      return who === clue.who ? card("sought", `${age()}?`, lines) : card("", "?", lines);
    }));
    setRows("block-table", table);
    $("clue").hidden = !clue;
    $("solved").hidden = Boolean(clue);
    if (!clue) return;
    $("block-table").tBodies[0].rows[clue.cell[0]].cells[clue.cell[1]].className = "sought";
    $("clue-title").textContent = `Clue ${at + 1} of ${clues.length}`;
    $("clue-check").textContent = fits
      ? `✓ That gives ${clue.target}, as published. No other age does.`
      : `That would make the marked figure ${clue.values[age()]}, not ${clue.target}.`;
    $("next-clue").disabled = !fits;
    showOnly("clue-words", at);
    label("age", `age ${age()}`);
  }
  function go(clue) {
    at = clue;
    $("age").value = 50;
    show();
    $(at < clues.length ? "age" : "solved").focus({ preventScroll: true });
  }
  $("give-up").onclick = () => { $("age").value = people[clues[at].who].age; show(); };
  $("next-clue").onclick = () => go(at + 1);
  $("restart").onclick = () => go(0);
  show();
}

function noisyRiddle({ budgets }) {
  const stop = slider("puzzle-budget", budgets.length, 2, show);
  let redraws = 0;

  function show() {
    const budget = budgets[stop()], drawn = budget.draws[redraws % budget.draws.length];
    labelOdds("puzzle-budget", budget);
    fill("noisy-riddle", { ...budget, real: drawn.real });
    setRows("noisy-table", drawn.table);
    $("noisy-people").replaceChildren(...drawn.people.map(({ age, race, sex, status, is_real }) =>
      $("verdict").hidden
        ? card("", "?", ["", "", "", ""])
        : card(is_real ? "exposed" : "invented", age, [race, sex, status], make("em", {}, is_real ? "real" : "not real"))));
  }
  $("solve-again").onclick = () => {
    $("solve-again").hidden = true;
    $("verdict").hidden = false;
    $("verdict").focus({ preventScroll: true });
    show();
  };
  $("puzzle-redraw").onclick = () => { redraws++; show(); };
  show();
}

function town(lesson) {
  const stop = slider("town-budget", lesson.budgets.length, 2, addNoise);
  const signed = (number) => String(number).replace("-", "−");
  const areas = lesson.names.map((_, node) => make("button", { type: "button", onclick: () => { picked = node; show(); } }));
  const [neighbourhoods, ...blocks] = lesson.children;
  let redraws = 0, picked = blocks.at(-1)[0];

  function addNoise() {
    if (chosen("stage") === 0) $("stage").querySelectorAll("input")[1].checked = true;
    show();
  }
  function show() {
    const budget = lesson.budgets[stop()], stage = chosen("stage");
    const counts = { true: lesson.true, ...budget.draws[redraws % budget.draws.length] };
    const state = (depth) => (stage === 0 ? "true" : stage >= depth + 2 ? "released" : "noisy");
    const depthOf = (node) => (node === 0 ? 0 : node < lesson.children.length ? 1 : 2);
    areas.forEach((area, node) => {
      const depth = depthOf(node), total = counts[state(depth)].tables[node].at(-1);
      const parts = counts[state(depth + 1)].parts[node], isWrong = depth === 2 ? total < 0 : parts !== total;
      const words = depth < 2 ? `${isWrong ? "✗" : "✓"} its parts add to ${signed(parts)}`
        : isWrong ? "✗ below 0" : stage ? `truly ${lesson.true.tables[node].at(-1)}` : "";
      Object.assign(area, { className: `area ${state(depth)}`, ariaPressed: String(node === picked) });
      area.replaceChildren(
        make("span", {}, lesson.names[node]), make("b", {}, signed(total)), make("small", { className: isWrong ? "wrong" : "" }, words),
        ...(depth === 2 ? [make("i", { className: "heads" }, ...repeat(total, () => make("i")))] : []),
      );
    });
    const reached = { True: "true", Noisy: stage > 0 && "noisy", Published: state(depthOf(picked)) === "released" && "released" };
    setRows("area-table", Object.entries(reached).map(([name, own]) => [name, ...(own ? counts[own].tables[picked].map(signed) : ["", "", ""])]));
    $("area-table").caption.textContent = `${lesson.names[picked]}. Pick any area above.`;
    showOnly("stage-words", stage);
    labelOdds("town-budget", budget);
    fill("town", budget);
  }
  $("map").append(areas[0], ...neighbourhoods.map((node, at) => make("div", {}, areas[node], ...blocks[at].map((block) => areas[block]))));
  $("stage").onchange = show;
  $("town-redraw").onclick = () => { redraws++; addNoise(); };
  show();
}

function country(lesson) {
  const worth = slider("worth", lesson.values.length, lesson.start, show);
  const showSecret = () => fill("secrets", lesson.secrets[chosen("census-secret")]);

  function show() {
    const best = lesson.values[worth()];
    label("worth", best.value);
    fill("title-one", best);
    draw("frontier-chart", best.frontier);
    draw("costs-chart", best.costs);
  }
  $("census-secret").onchange = showSecret;
  draw("spending-chart", lesson.chart);
  showSecret();
  show();
}

booth(data.learn.coins);
survey(data.learn.coins);
riddle(data.learn.puzzle);
noisyRiddle(data.learn.puzzle);
town(data.learn.town);
country(data.learn.country);
$("dispute").onchange = () => showOnly("disputes", chosen("dispute"));
showOnly("disputes", 0);
