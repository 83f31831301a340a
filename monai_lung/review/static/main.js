// The review of one scan: its state, and the commands that keys and buttons give.

import * as api from "./api.js";
import { Outline } from "./outline.js";
import { $, showPanel } from "./panel.js";
import { listen } from "./pointer.js";
import { clamp, PLANES, View } from "./view.js";

const LARGE_FIELD_MM = 130, SMALL_FIELD_MM = 70; // about a finding
const state = { axis: 0, outlines: true, brushMm: 3, strokes: new Set(), items: [], selected: null, tool: null };
const undoing = []; // the requests that take back this page's decisions, the latest last
let views = [], neighbours = {}, queue = Promise.resolve(), pending = 0;

const isEditable = () => state.selected && !state.selected.isCandidate && state.selected.decision !== "rejected";
const hasOutline = () => isEditable() && state.selected.outline;
const isWaiting = (item) => item.decision === "none" && item.outline;
const toggle = (name) => ({ run: () => (state[name] = !state[name]), on: () => state[name] });
const plane = (axis) => ({ run: () => (state.axis = axis), on: () => state.axis === axis });
const tool = (name, can) => ({ run: () => takeTool(state.tool === name ? null : name), on: () => state.tool === name, can });
const typed = (type) => ({ run: () => setType(type), on: () => state.selected?.type === type, can: hasOutline });
const addressOf = (id) => (id ? `scan?${new URLSearchParams({ id })}` : "./"); // beyond the last scan lies the list
const toScan = (which) => ({ run: () => go(addressOf(neighbours[which])), can: () => neighbours.name, always: true });

// `keys` are lower case, and the first is shown on the button. Only a command that `repeats` runs while its key is held.
const COMMANDS = {
  accept: { keys: ["a"], run: accept, can: () => state.panel.isEmpty || state.selected?.outline || state.selected?.isCandidate },
  reject: { keys: ["r"], run: () => judge("reject"), can: () => state.selected && !state.selected.isCandidate },
  next: { keys: ["n", "arrowright"], run: () => step(1), can: () => state.items.length },
  previous: { keys: ["p", "arrowleft"], run: () => step(-1), can: () => state.items.length },
  undo: { keys: ["u", "ctrl+z"], run: undo, can: () => pending || undoing.length || state.selected?.canUndo },
  tighten: { keys: ["t"], run: () => reshape("tighten"), can: hasOutline },
  loosen: { keys: ["l"], run: () => reshape("loosen"), can: hasOutline },
  paint: { keys: ["b"], ...tool("paint", isEditable) },
  erase: { keys: ["e"], ...tool("erase", hasOutline) },
  draw: { keys: ["d"], ...tool("draw") },
  solid: { keys: ["s"], ...typed("solid") },
  partSolid: { keys: ["h"], ...typed("part-solid") },
  groundGlass: { keys: ["g"], ...typed("ground glass") },
  dropTool: { keys: ["escape"], run: () => takeTool(null) },
  smallerBrush: { keys: ["["], run: () => resizeBrush(1 / 1.4), repeats: true },
  largerBrush: { keys: ["]"], run: () => resizeBrush(1.4), repeats: true },
  candidates: { keys: ["c"], run: offerCandidates, on: () => state.candidates, can: () => state.panel.candidates.length || state.candidates },
  axial: { keys: ["1"], ...plane(0) },
  coronal: { keys: ["2"], ...plane(1) },
  sagittal: { keys: ["3"], ...plane(2) },
  softTissue: { keys: ["w"], ...toggle("softTissue") },
  slab: { keys: ["m"], ...toggle("slab"), can: () => !state.tool },
  outlines: { keys: ["o"], ...toggle("outlines") },
  zoomIn: { keys: ["+", "="], run: () => views[state.axis].zoom(1.25), repeats: true },
  zoomOut: { keys: ["-"], run: () => views[state.axis].zoom(0.8), repeats: true },
  whole: { keys: ["f"], run: () => views.forEach((view) => view.showWhole()) },
  up: { keys: ["arrowup"], run: () => scroll(views[state.axis], 1), repeats: true },
  down: { keys: ["arrowdown"], run: () => scroll(views[state.axis], -1), repeats: true },
  farUp: { keys: ["pageup"], run: () => scroll(views[state.axis], 10), repeats: true },
  farDown: { keys: ["pagedown"], run: () => scroll(views[state.axis], -10), repeats: true },
  previousScan: { keys: ["<", ","], ...toScan("previous") },
  nextScan: { keys: ["enter", ">", "."], ...toScan("next") },
  cohort: { keys: [], run: () => go("./"), always: true },
};

const isReady = (command) => Boolean((command.always || state.panel) && (!command.can || command.can()));

function run(command) {
  if (!isReady(command)) return;
  command.run();
  render();
}

function say(text, isError = false) {
  Object.assign($("#message"), { textContent: text, className: isError ? "error" : "" });
}

const fail = (error) => say(error.message, true);

function render() {
  for (const button of document.querySelectorAll("[data-command]")) {
    const command = COMMANDS[button.dataset.command];
    button.disabled = !isReady(command);
    if (command.on) button.ariaPressed = Boolean(command.on());
  }
  document.body.classList.toggle("busy", pending > 0);
  if (!state.panel) return;
  Object.assign($("#slider"), { max: state.scan.shape[state.axis] - 1, value: state.cursor[state.axis] });
  for (const view of views) view.figure.classList.toggle("large", view.plane.axis === state.axis);
  for (const view of views) view.update().then(hover);
}

function hover() {
  const view = views.find((each) => each.pointer && each.shown), voxel = view?.voxelAt(view.placeOf(view.pointer));
  const mm = voxel && state.scan.affine.map((row) => voxel.reduce((sum, at, axis) => sum + at * row[axis], row[3]).toFixed(1));
  $("#pointer").textContent = voxel ? `${view.huAt(voxel)} HU${view.shown.reach ? " (MIP)" : ""} at ${mm.join(", ")} mm` : "";
}

function scroll(view, slices) {
  const { axis } = view.plane;
  state.cursor[axis] = clamp(state.cursor[axis] + slices, 0, state.scan.shape[axis] - 1);
}

// Bring a voxel to the middle of every view but `still`.
function lookAt(voxel, still, sizeMm) {
  state.cursor = [...voxel];
  for (const view of views.filter((each) => each !== still)) {
    const usualMm = view.plane.axis === state.axis ? LARGE_FIELD_MM : SMALL_FIELD_MM;
    Object.assign(view, { centre: [...voxel], fieldMm: Math.max(usualMm, 2 * (sizeMm ?? 0)) });
  }
}

function select(item, still) {
  state.selected = item ?? null;
  if (item) lookAt(item.voxel, still, item.sizeMm);
  if (state.tool !== "draw" && !isEditable()) state.tool = null;
  showPanel(state, select);
  render();
}

function step(by) {
  const { items, selected } = state;
  select(items.at(selected ? (items.indexOf(selected) + by) % items.length : Math.min(by, 0)));
  say("");
}

function show(panel) {
  const findings = panel.findings.map((each) => ({ ...each, outline: each.outline && new Outline(each.outline) }));
  const candidates = (state.candidates ? panel.candidates : []).map((each) => (
    { ...each, isCandidate: true, decision: "candidate", title: `probability ${each.probability.toFixed(2)}` }));
  Object.assign(state, { panel, items: [...findings, ...candidates] });
  state.selected = itemOf(state.selected?.label) ?? null;
  showPanel(state, select);
}

const itemOf = (label) => state.items.find((item) => item.label === label);

function offerCandidates() {
  state.candidates = !state.candidates;
  show(state.panel);
  if (state.candidates) select(state.items.find((item) => item.isCandidate));
  say(state.candidates ? "These fell just under the threshold. Accept one to outline it; the others need no decision." : "");
}

function takeTool(name) {
  state.tool = name;
  if (name) Object.assign(state, { slab: false, outlines: true });
  resizeBrush(1);
}

function resizeBrush(factor) {
  state.brushMm = clamp(state.brushMm * factor, 0.5, 30);
  const doing = { paint: "add to the outline", erase: "erase from the outline", draw: "draw a new nodule" }[state.tool];
  say(doing ? `Drag to ${doing} on this slice. [ and ] size the brush (${state.brushMm.toFixed(1)} mm), and Esc puts it down.` : "");
}

// One at a time and in order, since each request names the findings that the one before it left.
function enqueue(work) {
  pending++;
  queue = queue.then(work).catch(async (error) => {
    fail(error);
    if (error.stale) await refresh().catch(fail);
  }).finally(() => {
    pending--;
    render();
  });
  render();
}

async function refresh() {
  const panel = await api.findings();
  if (panel.revision === state.panel.revision) return;
  undoing.length = 0; // the last decision may no longer be this page's
  show(panel);
}

// Save a decision, and remember how to take it back. Returns the finding concerned, and whether anything changed.
async function decide(request, remember = true) {
  const before = state.panel, panel = await api.decide({ ...request, revision: before.revision });
  const { label } = panel, changed = panel.revision !== before.revision;
  const isNew = !before.findings.some((each) => each.label === label);
  if (changed && remember) undoing.push(label ? { action: isNew ? "remove" : "undo", label } : { action: "confirm", empty: false });
  show(panel);
  return { finding: itemOf(label), changed };
}

function accept() {
  if (state.selected?.isCandidate) return add({ voxel: state.selected.voxel });
  if (!state.panel.isEmpty) return judge("accept");
  enqueue(async () => {
    await decide({ action: "confirm", empty: true });
    say("Saved: you agree that this scan has no nodules.");
  });
}

function judge(action) {
  const { label } = state.selected;
  enqueue(async () => {
    const { finding } = await decide({ action, label });
    const next = state.items.find((item) => isWaiting(item) && item.label > label) ?? state.items.find(isWaiting);
    state.tool = null;
    if (next && state.selected === finding) select(next);
    say(`Finding ${label} is ${finding.decision}.${next ? "" : " All are decided. Look for missed nodules (F, then M), or go on with Enter."}`);
  });
}

function setType(type) {
  const { label } = state.selected;
  enqueue(async () => {
    const { finding } = await decide({ action: "type", label, type });
    say(`Finding ${label} is ${type}, and ${finding.decision}.`);
  });
}

function add(where, still) {
  say("Outlining…");
  enqueue(async () => {
    const { finding, changed } = await decide({ action: "add", ...where });
    select(finding, still);
    say(changed ? `Added as finding ${finding.label}. U takes it back.` : `That is part of finding ${finding.label}.`);
  });
}

const volumeOf = (finding) => finding.facts[0]?.[1] ?? "no outline";

function reshape(action) {
  const { label } = state.selected;
  enqueue(() => correct({ action, label }));
}

async function correct(request) {
  const before = itemOf(request.label), { finding } = await decide(request);
  say(`Finding ${finding.label}: ${before ? `from ${volumeOf(before)} to ` : ""}${volumeOf(finding)}.`);
  return finding;
}

function stroke(voxels) {
  const { tool: used, selected } = state;
  enqueue(async () => {
    try {
      // A second quick stroke belongs to the finding that the first one began.
      const label = used !== "draw" ? selected?.label : state.tool === "paint" ? state.selected?.label : null;
      const finding = await correct({ action: used === "erase" ? used : "paint", label, voxels: [...voxels.values()] });
      if (!label) Object.assign(state, { selected: finding, tool: state.tool && "paint" });
      showPanel(state, select);
    } finally {
      state.strokes.delete(voxels);
    }
  });
}

function undo() {
  enqueue(async () => {
    const request = undoing.at(-1) ?? (state.selected?.canUndo && { action: "undo", label: state.selected.label });
    if (!request) return say("There is nothing to undo.");
    const { finding } = await decide(request, false);
    undoing.pop();
    if (finding !== state.selected || !finding) select(finding);
    const now = !finding ? "removed" : finding.decision === "none" ? "undecided" : finding.decision;
    say(request.label ? `Undone: finding ${request.label} is ${now}.` : "Undone.");
  });
}

function click(view, voxel, onlyLook) {
  const { axis } = view.plane, { reach } = view.shown;
  const hit = state.items.findLast((item) => item.decision !== "rejected" && item.outline?.showsAt(voxel, axis, reach));
  if (!onlyLook && !hit) return add({ voxel, axis, reach }, view);
  if (!onlyLook) select(hit, view);
  if (onlyLook || !reach) lookAt(voxel, view, hit?.sizeMm);
  render();
}

const go = (address) => queue.then(() => location.assign(address));

addEventListener("keydown", (event) => {
  const held = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const key = `${held ? "ctrl+" : ""}${event.key.toLowerCase()}`;
  const command = Object.values(COMMANDS).find((each) => each.keys.includes(key));
  if (!command || (event.altKey && !"[]".includes(key))) return;
  event.preventDefault();
  if (command.repeats || !event.repeat) run(command);
});
for (const button of document.querySelectorAll("[data-command]")) {
  const command = COMMANDS[button.dataset.command];
  if (command.keys.length) button.dataset.key = command.keys[0].toUpperCase();
  button.onclick = () => run(command);
  button.onmousedown = (event) => event.preventDefault(); // with the focus, Space would press it again
}
$("#slider").oninput = ({ target }) => state.panel && run({ run: () => (state.cursor[state.axis] = target.valueAsNumber) });
addEventListener("beforeunload", (event) => pending && event.preventDefault());
addEventListener("pagehide", api.leave);
addEventListener("visibilitychange", () => (document.hidden ? queue.then(api.leave) : state.panel && enqueue(refresh)));

try {
  render();
  const opening = api.open();
  opening.catch(() => {}); // it is awaited below
  neighbours = await api.neighbours();
  document.title = $("#name").textContent = neighbours.name;
  $("#place").textContent = neighbours.place;
  render();
  const { shape, spacing, kernel } = (state.scan = await opening);
  $("#about").textContent = `${shape[0]} slices, ${+spacing[0].toFixed(2)} mm apart${kernel ? `, kernel ${kernel}` : ""}`;
  state.cursor = shape.map((size) => size >> 1);
  const panel = await api.findings();
  views = PLANES.map((each) => new View(each, state, fail));
  $("main").append(...views.map((view) => view.figure));
  for (const view of views) listen(view, state, { click, stroke, hover, scroll: (...how) => run({ run: () => scroll(...how) }) });
  show(panel);
  select(state.items.find(isWaiting) ?? state.items[0]);
  say(panel.isEmpty && panel.state !== "done" ? "No nodule is outlined. Look through the scan, and press A if you agree." : "");
} catch (error) {
  fail(error);
}
