// A node:test reporter that records each result with its file, which the built-in reporters omit.
// It writes the same events as reviewgraph_probe/events.py.
import { appendFileSync } from "node:fs";
import { relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";

const { REVIEWGRAPH_OUT, REVIEWGRAPH_ROOT } = process.env;
const MAX_TEXT_LENGTH = 4000;

function recordEvent(...fields) {
  const event = fields.map((field) => field.replace(/[\x1e\x1f]/g, " ")).join("\x1f");
  appendFileSync(`${REVIEWGRAPH_OUT}/.events`, `${event}\x1e`);
}

function getStatus({ skip, todo, details }, isFile) {
  if (skip || todo) return "skipped";
  // The failing subtests are recorded separately.
  if (!details.error || details.error.failureType === "subtestsFailed") return "passed";
  return isFile || details.type === "suite" ? "error" : "failed";
}

export default async function* reportResults(events) {
  recordEvent("runner", "node:test");
  const ancestors = [];
  const messages = new Map();
  for await (const { type, data } of events) {
    const file = data?.entryFile ?? data?.file ?? "";
    const path = file.startsWith("file:") ? fileURLToPath(file) : resolve(file); // Node 18: a URL
    if (type === "test:start") {
      ancestors.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:stderr" || type === "test:diagnostic") {
      messages.set(path, ((messages.get(path) ?? "") + data.message).slice(-MAX_TEXT_LENGTH));
    } else if (type === "test:pass" || type === "test:fail") {
      const isFile = data.nesting === 0 && resolve(data.name) === path;
      const status = getStatus(data, isFile);
      if (data.details.type === "suite" && status !== "error") continue;
      const { error } = data.details;
      const name = isFile ? "" : [...ancestors.slice(0, data.nesting), data.name].join(" > ");
      const text = isFile
        ? `${messages.get(path) ?? ""}\n${error?.signal ?? ""}`
        : inspect(error?.cause ?? error).slice(0, MAX_TEXT_LENGTH);
      recordEvent("distinct test", `${relative(REVIEWGRAPH_ROOT, path)}::${name}`, status, text);
    }
  }
  recordEvent("finished");
}
