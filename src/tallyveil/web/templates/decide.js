function decide(study) {
  const MOST_PINS = 5, EVEN = study.weights.indexOf("1");
  const step = slider("budget", study.budgets.length, study.start, changed);
  const weights = study.levels.map((_, at) => slider(`weight-${at}`, study.weights.length, EVEN, changed));
  const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
  let plannedAt = null, pins = [], favourite = null, weighed = null, untried = [];

  const design = () => ({ step: step(), planned_at: plannedAt, weights: weights.map((weight) => weight()) });
  const values = () => ({
    area: study.areas[$("area").selectedIndex],
    funded: study.funded[$("funded").selectedIndex - 1] ?? null,
    per_head: $("per-head").valueAsNumber,
    privacy: $("privacy").valueAsNumber,
    loss_scale: $("loss-scale").valueAsNumber,
  });
  const choice = (own = design()) => ({ design: own, values: values(), pinned: pins });
  const split = () => ({ ...design(), step: null });
  const isValid = () => !$("stakes").querySelector(":invalid");

  const outcome = new Task("outcome", async (result) => {
    fill("outcome", result.figures);
    setRows("accuracy", result.accuracy);
    result.shares.forEach((share, at) => {
      label(`weight-${at}`, share);
      $(`weight-${at}`).disabled = share === "0%";
    });
    $("ages-card").hidden = !result.charts.ages;
    await Promise.all(Object.entries(result.charts).map(([name, spec]) => draw(`${name}-chart`, spec)));
  });

  const welfare = new Task("welfare", async (result) => {
    weighed = split();
    fill("welfare", result.figures);
    setRows("what-if", result.if);
    $("go-best").onclick = () => {
      $("budget").value = result.step;
      changed();
    };
    await draw("welfare-chart", result.chart);
  });

  const pinned = new Task("pinned", ({ sections }) => {
    const heading = (pin, at) => {
      const letter = "ABCDE"[at], onchange = () => (favourite = pin);
      const radio = make("input", { type: "radio", name: "favourite", checked: pin === favourite, onchange, ariaLabel: `Choose ${letter}` });
      const remove = make("button", { type: "button", ariaLabel: `Remove ${letter}`, onclick: () => repin(pins.filter((other) => other !== pin)) }, "Remove");
      return make("th", { scope: "col" }, make("label", {}, radio, letter), remove);
    };
    const section = ([name, rows]) => make("tbody", {},
      make("tr", {}, make("th", { colSpan: pins.length + 1, scope: "rowgroup" }, name)), ...rows.map((each) => row(each.flat())));
    const head = make("thead", {}, make("tr", {}, make("th", { scope: "col" }, "Mark the one that you choose"), ...pins.map(heading)));
    $("pins").replaceChildren(head, ...Object.entries(sections).map(section));
    untried = [];
  }, () => {
    // A refused option gets no column, so the user would have no button to unpin it.
    const newest = untried.pop();
    if (newest) repin(pins.filter((pin) => pin !== newest));
  });

  const download = new Task("download", ({ name, text }) => {
    const href = URL.createObjectURL(new Blob([text]));
    make("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });

  function showPin() {
    const isPinned = pins.some((pin) => same(pin, design())), isFull = pins.length === MOST_PINS;
    $("pin").textContent = isPinned ? "Pinned below" : isFull ? "Five are pinned" : "Pin this option";
    $("pin").disabled = isPinned || isFull || !isValid();
  }

  function repin(designs) {
    pins = designs.toSorted((one, other) => one.step - other.step);
    if (!pins.includes(favourite)) favourite = pins[0];
    $("no-pins").hidden = pins.length > 0;
    download.stop();
    pinned.stop();
    if (!pins.length) $("pinned").hidden = true;
    else if (isValid()) pinned.run(choice());
    showPin();
  }

  function changed() {
    labelOdds("budget", study.budgets[step()]);
    fill("panel", study.budgets[step()]);
    weights.forEach((_, at) => label(`weight-${at}`, "…"));
    showPin();
    $("weigh").disabled = !isValid();
    if (isValid()) outcome.run(choice());
    else outcome.stop("Give each amount as a number above 0.");
    // The frontier's simulations serve for any budget and any stakes, but only for one split.
    if (isValid() && same(weighed, split())) welfare.run(choice());
    else welfare.stop(welfare.last ? "The settings have changed." : "");
  }

  function replan(at) {
    plannedAt = at;
    weights.forEach((_, level) => ($(`weight-${level}`).value = EVEN));
    changed();
  }

  $("area").append(...study.areas.map((name) => make("option", { selected: name === study.values.area }, name)));
  $("funded").append(make("option", {}, `all ${study.units}`), ...study.funded.map(([name, value]) => make("option", {}, `${name}: ${value}`)));
  $("per-head").value = study.values.per_head;
  $("privacy").value = study.values.privacy;
  $("loss-scale").value = study.values.loss_scale;
  $("stakes").oninput = () => {
    changed();
    repin(pins);
  };
  $("pin").onclick = () => {
    untried.push((favourite = design()));
    repin([...pins, favourite]);
  };
  $("replan").onclick = () => replan(step());
  $("reset").onclick = () => replan(null);
  $("weigh").onclick = () => welfare.run(choice());
  $("get-brief").onclick = () => download.run(choice(favourite), "brief");
  $("get-study").onclick = () => download.run(choice(favourite), "study_file");

  function route() {
    const isDecide = location.hash ? location.hash === "#decide" : study.is_first, wasHidden = $("learn").hidden;
    $("decide").hidden = !isDecide;
    $("learn").hidden = document.querySelector(".steps").hidden = isDecide;
    mark(".tabs a", isDecide ? "#decide" : "#learn");
    if (isDecide || wasHidden) scrollTo(0, 0);
    if (isDecide && !outcome.last) changed();
  }
  addEventListener("hashchange", route);
  route();
}

decide(data.decide);
