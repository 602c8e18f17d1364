// The start page: a request, a task file, or the files of a batch.
import { post } from "./api.js";
import { composer } from "./composer.js";
import { h, icon, put } from "./dom.js";

const EXAMPLES = [
  ["Fuse two steps", "Add a residual and apply LayerNorm, bf16, hidden size 2048, 128 to 8192 tokens."],
  ["Tame a wide row", "Log-softmax over a 65536-token vocabulary in fp32, 1024 rows."],
  ["Speed up an activation", "Add a bias, then GELU, in fp16 on 4096 x 11008."],
];
const ACCEPTED = ".py,.json,.jsonl,.yaml,.yml,.csv,.tsv,.safetensors";

export function showHome(main, signal) {
  const files = new Map();
  const chips = h("div.row");
  const options = optionFields();
  const picker = h("input", { type: "file", multiple: true, hidden: true, accept: ACCEPTED, onchange: pick });
  const toggle = h("button.button.quiet", { type: "button", "aria-expanded": "false", onclick: toggleOptions }, icon("sliders"), "Options");
  const attach = h("button.button.quiet", { type: "button", onclick: () => picker.click() }, icon("file"), "Add files");
  const { form, input } = composer({
    label: "Request",
    action: "Optimise",
    above: chips,
    tools: [picker, attach, toggle],
    below: options,
    onSend: (text) => start(text, [...files.values()], readOptions(form)),
  });

  function pick() {
    add(picker.files);
    picker.value = "";
  }

  function add(chosen) {
    for (const file of chosen) files.set(file.name, file);
    showFiles();
  }

  function showFiles() {
    const remove = (name) => () => files.delete(name) && showFiles();
    const chip = (name) =>
      h("span.chip", icon("file"), name,
        h("button.button.quiet", { type: "button", "aria-label": `Remove ${name}`, onclick: remove(name) }, icon("close")));
    put(chips, [...files.keys()].map(chip));
    input.placeholder = placeholder([...files.values()]);
    input.focus();
  }

  function toggleOptions() {
    options.hidden = !options.hidden;
    toggle.setAttribute("aria-expanded", String(!options.hidden));
  }

  const example = ([title, text]) =>
    h("button.card", { onclick: () => ((input.value = text), input.focus()) }, h("h3", title), h("span.muted.small", text));
  const page = h("div.centred",
    h("div.stack",
      h("h1", "What should run faster?"),
      h("p.lead", "Describe the operation, or drop a PyTorch task file. You get a GPU kernel that is checked against the reference and timed against torch.compile.")),
    form,
    h("div.examples", EXAMPLES.map(example)));
  put(main, page);
  acceptDrops(page, add, signal);
  showFiles();
}

const isBatch = (files) => files.length > 1 || files.some((file) => !file.name.toLowerCase().endsWith(".py"));

function placeholder(files) {
  if (isBatch(files)) return "These files run as a batch. Give it a name, if you like.";
  return files.length ? "Anything to add? Sizes, an objective, a budget…" : "Name the operation, the data type and the sizes…";
}

function optionFields() {
  const field = (label, name, attributes) => h("label", label, h("input", { name, ...attributes }));
  const objectives = ["", "latency", "throughput", "energy", "memory"];
  return h("div.options", { hidden: true },
    field("Model", "model", { placeholder: "none, external, anthropic:ID…" }),
    field("Shapes, separated by ;", "shapes", { placeholder: "tokens=64..4096" }),
    h("label", "Objective", h("select", { name: "objective" }, objectives.map((value) => h("option", { value }, value || "as requested")))),
    field("Most trials", "max_trials", { type: "number", min: 1 }),
    field("Most seconds", "max_seconds", { type: "number", min: 1 }),
    field("Most dollars", "max_cost", { type: "number", min: 0, step: "any" }));
}

function readOptions(form) {
  const given = [...new FormData(form)].filter(([, value]) => value.trim());
  const read = (name, value) => {
    if (name === "shapes") return value.split(";").filter((shape) => shape.trim());
    return name.startsWith("max_") ? Number(value) : value.trim();
  };
  return Object.fromEntries(given.map(([name, value]) => [name, read(name, value)]));
}

async function start(text, files, options) {
  if (isBatch(files)) {
    if (options.shapes) throw new Error("Shapes belong to one task. In a batch, give them in its rows.");
    const contents = await Promise.all(files.map(async (file) => [file.name, await base64(file)]));
    const batch = await post("v1/batches", { name: text, files: Object.fromEntries(contents), ...options });
    location.hash = `#/batches/${batch.id}`;
    return;
  }
  const task = files.length ? { name: files[0].name.replace(/\.py$/i, ""), task: await textOf(files[0]) } : {};
  const run = await post("v1/runs", { request: text, ...task, ...options });
  location.hash = `#/runs/${run.id}`;
}

function read(file, method) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Add files, not folders.`));
    reader[method](file);
  });
}

// FileReader honours a byte-order mark, which File.text() does not.
const textOf = (file) => read(file, "readAsText");
const base64 = async (file) => (await read(file, "readAsDataURL")).split(",")[1] ?? "";

function acceptDrops(page, add, signal) {
  const on = (type, dropping, then) =>
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      page.classList.toggle("dropping", dropping);
      then?.(event.dataTransfer.files);
    }, { signal });
  on("dragover", true);
  on("dragleave", false);
  on("drop", false, add);
}
