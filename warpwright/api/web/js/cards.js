// One card of the conversation for each kind of event.
import { h, icon } from "./dom.js";
import * as format from "./format.js";
import { code, download, fold, notice, table, toast } from "./parts.js";

const card = (title, badges, ...body) => h("article.card.stack", h("header", h("h2.grow", title), badges), body);
const bullets = (lines) => lines.length > 0 && h("ul.bullets.small", lines.map((line) => h("li", line)));
const tensors = (specs) => specs.map((t) => h("div", h("code", `${t.name} ${t.dtype}[${t.shape.join(", ")}]`)));

export const aside = (...children) => h("p.aside", children);
export const bubble = (text) => h("p.bubble", text);

export function contractCard({ contract, description, machine, language, assumptions }) {
  const { constraints, tolerance } = contract;
  const facts = [
    contract.objective,
    language,
    machine.device ?? `${contract.target}, no GPU`,
    contract.backward && "with backward",
    constraints.no_atomics && "no atomics",
    constraints.deterministic && "deterministic",
    constraints.libraries === "none" && "no library calls",
    constraints.max_memory_bytes && `at most ${format.bytes(constraints.max_memory_bytes)}`,
    tolerance.rtol != null && `rtol ${tolerance.rtol}`,
    tolerance.atol != null && `atol ${tolerance.atol}`,
    { all: "TF32 allowed", convolutions: "TF32 in convolutions only", none: "no TF32" }[tolerance.tf32],
  ];
  const ranges = contract.ranges.map(({ name, low, high }) => `${name} from ${format.count(low)} to ${format.count(high)}`);
  const shapes = Object.entries(description.signatures).map(([cell, s]) => [format.shape(cell), tensors(s.inputs), tensors(s.outputs)]);
  return card("Contract, as understood", null,
    h("div.row", [...facts, ...ranges].map((fact) => fact && h("span.chip", fact))),
    h("div.small", table(["Shape", "Inputs", "Outputs"], shapes)),
    assumptions.length > 0 && h("div", h("p.muted.small", "Assumed"), bullets(assumptions)),
    fold("PyTorch reference", code(contract.reference.source)));
}

export function baselineCard({ baseline, bounds, trace_failure }, cost) {
  const timed = baseline.incumbents.length > 0;
  const cells = [...new Set([...baseline.incumbents.flatMap((i) => Object.keys(i.timings)), ...Object.keys(bounds)])];
  const headers = ["Shape", ...baseline.incumbents.map((i) => `>${format.incumbent(i.name)}`), ">Least traffic", ">Floor (est.)"];
  const row = (cell) => [
    format.shape(cell),
    ...baseline.incumbents.map((i) => (i.timings[cell] ? cost(i.timings[cell].cost.value) : "–")),
    bounds[cell] ? format.bytes(bounds[cell].min_bytes) : "–",
    bounds[cell]?.floor_us ? format.time(bounds[cell].floor_us) : "–",
  ];
  return card("What there is to beat", !timed && h("span.pill.warn", "Not timed"),
    cells.length > 0 && h("div.small", table(headers, cells.map(row))),
    trace_failure && h("p.muted.small", `The reference could not be traced: ${trace_failure}`));
}

export function directionCard(direction) {
  return h("details.small",
    h("summary", `Direction: ${direction.title} (estimated ${format.times(direction.expected_gain)} over eager)`),
    h("p.aside", `${direction.rationale} Numerical risk: ${direction.risk}.`));
}

export function candidateCard(candidate, cost) {
  const { evaluation, spend } = candidate;
  const correct = evaluation?.verdict.correct;
  const [tone, word] = candidate.kept ? ["good", "Kept"] : correct ? ["plain", "Not kept"] : ["bad", "Rejected"];
  const timings = Object.entries(evaluation?.timings ?? {});
  const tokens = spend.input_tokens + spend.output_tokens;
  const facts = [
    { builtin: "built-in rules", model: "written by the model", seed: "from a stored kernel", user: "your kernel" }[candidate.origin],
    candidate.parent != null && `from trial ${candidate.parent}`,
    candidate.points_tried && `${format.plural(candidate.points_tried, "point")} tuned`,
    candidate.repairs && format.plural(candidate.repairs, "repair"),
    tokens && `${format.plural(tokens, "token")}, ${format.money(spend.usd)}`,
    `${candidate.seconds.toFixed(1)} s`,
  ];
  return card([h("span.muted", `Trial ${candidate.number} · `), candidate.change || candidate.direction],
    h(`span.pill.${tone}`, word),
    h("p", format.capital(candidate.reason)),
    timings.length > 0 && h("div.row", timings.map(([cell, t]) => h("span.chip", h("span.muted.clip", cell), cost(t.cost.value)))),
    h("p.muted.small", facts.filter(Boolean).join(" · ")),
    h("div.folds",
      candidate.parent != null && candidate.diff && fold("Diff", code(candidate.diff, { diff: true })),
      candidate.source && fold("Source", code(candidate.source))));
}

export const diagnosisCard = ({ finding, measurement, advice }) =>
  notice("warn", h("h2", "Diagnosis"), h("p", finding), measurement && h("p.muted", measurement), advice && h("p", advice));

export const failureCard = ({ cause, mend }) =>
  notice("bad", h("h2", "The run failed"), h("p", cause), mend && h("p.muted", mend));

export function questionCard(question) {
  const copy = h("button.button", { onclick: () => navigator.clipboard.writeText(question) }, "Copy");
  const long = question.length > 600;
  return notice("warn",
    h("div.row", h("h2.grow", "Waiting for your answer"), long && navigator.clipboard && copy),
    long ? code(question) : h("p", question));
}

export function confirmationCard(changes, onConfirm) {
  const confirm = () => onConfirm().then(() => question.remove(), (error) => toast(error.message));
  const question = notice("warn",
    h("h2", "This changes the contract"),
    bullets(changes),
    h("p.muted.small", "Readings of different contracts are never compared, so it starts a new run with a new baseline."),
    h("div.row",
      h("button.button.primary", { onclick: confirm }, "Change it"),
      h("button.button", { onclick: () => question.remove() }, "Leave it")));
  return question;
}

export const downloads = (id) => [
  h("a.button", { href: `v1/runs/${id}/report`, target: "_blank" }, icon("open"), "Report"),
  download(`v1/runs/${id}/kernel`, "kernel.py", ".primary"),
];

export function resultCard(id, outcome, cost) {
  const { timings = {}, verdict } = outcome.final ?? {};
  const row = ({ cell, candidate, incumbent, rival, speedup }) => [
    format.shape(cell),
    incumbent ? format.incumbent(incumbent) : `trial ${candidate}`,
    timings[cell] ? cost(timings[cell].cost.value) : "not timed",
    rival ? cost(rival.cost.value) : "–",
    speedup ? format.times(speedup.value) : "–",
  ];
  const skipped = verdict?.not_checked ?? [];
  const result = card("Result", null,
    h("p", outcome.summary),
    h("div.small", table(["Shape", "Runs", ">Delivered", ">Best incumbent", ">Speed-up"], outcome.choices.map(row))),
    bullets([format.capital(outcome.stop_reason), ...outcome.notes]),
    skipped.length > 0 && fold(`${format.plural(skipped.length, "check")} could not be run`, bullets(skipped)),
    fold("kernel.py", code(outcome.source)),
    h("div.row", downloads(id).reverse(), download(`v1/runs/${id}/result`, "result.json")));
  result.classList.add("result");
  return result;
}
