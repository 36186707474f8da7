
// The list of findings, which drives the two panes.

const FINDINGS_AT_ONCE = 100;

const data = JSON.parse(document.getElementById("data").textContent);
const code = new CodePane(data);
const graph = new GraphPane(data, (place) => code.show(place));

function pathList({ nodes, skipped }) {
  const steps = nodes.map((id) => {
    const { label, code: text, role, place } = data.nodes[id];
    const step = element("button", role, text ?? label, element("span", "where", place.location));
    step.onclick = () => code.show(place);
    return element("li", "", step);
  });
  return element("ol", "path", ...steps, ...(skipped ? [element("li", "", `${skipped} steps left out`)] : []));
}

function select(item, { place, paths = [], help = [], condition }) {
  document.querySelector(".finding.selected")?.classList.remove("selected");
  document.querySelector(".detail")?.remove();
  item.classList.add("selected");
  const notes = [...(condition ? [`Note: ${condition}`] : []), ...help.map((advice) => `Help: ${advice}`)];
  item.append(element("div", "detail", ...notes.map((note) => element("p", "", note)), ...paths.map(pathList)));
  const routes = paths.map(({ nodes }) => nodes);
  code.show(place, routes.flat().map((id) => data.nodes[id].place));
  // What has no path is shown by the nodes of its statement.
  const inIr = ({ lines }) => String(lines.at(-1));
  const own = [...data.nodes.keys()].filter((id) => place.lines.length && inIr(data.nodes[id].place) === inIr(place));
  graph.show(routes.length ? routes : own.map((id) => [id]));
}

function findingItem(finding) {
  const depth = finding.depth ? `in ${finding.depth} loop${finding.depth > 1 ? "s" : ""}` : "";
  const button = element(
    "button",
    "",
    element("span", "depth", depth),
    element("b", "", finding.id ? `${finding.id}. ` : ""),
    finding.reason,
    element("span", "where", finding.place.location),
  );
  const item = element("div", "finding", button);
  button.onclick = () => select(item, finding);
  return item;
}

function listFindings(id, title, findings, isOpen, note) {
  if (!findings.length) return;
  const list = element("details", "", element("summary", "", `${title} (${findings.length})`));
  list.id = id;
  list.open = isOpen;
  if (note) list.append(element("p", "", `These occur because ${note}.`));
  const more = list.appendChild(element("button", "more", "Show more"));
  let shown = 0;
  more.onclick = () => {
    more.before(...findings.slice(shown, (shown += FINDINGS_AT_ONCE)).map(findingItem));
    more.hidden = shown >= findings.length;
  };
  more.click();
  document.getElementById("findings").append(list);
}

document.getElementById("summary").textContent = data.summary;
listFindings("syncs", "Syncs, costliest first", data.syncs, true);
listFindings("host-loops", "Loops that stay on the host", data.hostLoops, false);
listFindings("device-loops", "Loops on the device", data.deviceLoops, false);
listFindings("fallback", "Syncs of the fallback", data.fallback, data.syncs.length < 4, data.whenFallback);
listFindings("removed", "Removed reads", data.removed, false);
graph.show([]);
document.querySelector("#syncs .finding button")?.click();
