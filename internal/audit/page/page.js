"use strict";
const byId = (id) => document.getElementById(id);
const { clusters, overview } = JSON.parse(byId("data").textContent);
const linkTo = (cluster) => `#cluster=${encodeURIComponent(cluster)}`;
// With an overview, the address says which cluster is open, if any.
const opened = overview ? clusters.find((one) => one.report.cluster === new URLSearchParams(location.hash.slice(1)).get("cluster")) : clusters[0];
const { report, groups, totals } = opened ?? clusters[0];
const SEVERITIES = ["ok", "info", "warning", "critical"];
const PAGE = 100, GROUPS_SHOWN = 5, NAMED_HOSTS = 30, EVENTS_SHOWN = 15;
const form = byId("filters");

// Every node is made here. A string child becomes a text node, so no data is ever parsed as markup.
function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  node.append(...children.filter((child) => child));
  return node;
}

const rank = (severity) => SEVERITIES.indexOf(severity);
const worst = (items) => SEVERITIES[items.reduce((most, item) => Math.max(most, rank(item.severity)), 0)];
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const some = (names) => (names.length > 5 ? `${names.slice(0, 4).join(", ")} and ${names.length - 4} more` : names.join(", "));
const badge = (severity) => el("span", `badge ${severity}`, severity);
const date = (time) => time.split("T")[0];
const minute = (time) => `${time.replace("T", " ").slice(0, 16)} UTC`;
const remedy = (finding) => [finding.hint && el("p", "soft", finding.hint), el("code", "fix", finding.fix)];

function groupBy(items, key) {
  const grouped = new Map();
  for (const item of items) (grouped.get(key(item)) ?? grouped.set(key(item), []).get(key(item))).push(item);
  return grouped;
}

// A row is a file with its findings. A finding about no listed file gets a row of its own.
function makeRows() {
  const findingsOf = groupBy(report.findings, (finding) => finding.host);
  const all = report.hosts.flatMap((host) => {
    const own = host.files.map((file) => ({ ...file, host: host.name, findings: [] }));
    const byPath = new Map(own.flatMap((row) => [[row.path, row], [row.key, row]]));
    for (const finding of findingsOf.get(host.name) ?? []) {
      if (!byPath.has(finding.path)) {
        own.push({ host: host.name, path: finding.path, kind: "", in_use: true, certificates: [], findings: [] });
        byPath.set(finding.path, own.at(-1));
      }
      byPath.get(finding.path).findings.push(finding);
    }
    return own;
  });
  for (const row of all) {
    row.severity = worst(row.findings);
    row.first = row.certificates[0];
    row.days = row.first?.days_left ?? Infinity;
    const words = [row.findings.map((f) => [f.code, f.message]), row.certificates.map((c) => [c.subject, c.issuer, c.serial, c.names])];
    row.text = [row.host, row.path, row.key, row.purpose, words].flat(3).join(" ").toLowerCase();
  }
  return all.sort((a, b) => rank(b.severity) - rank(a.severity) || b.in_use - a.in_use || a.days - b.days || 0);
}

const rows = makeRows();
const events = report.hosts.flatMap((host) => (host.history ?? []).map((event) => ({ ...event, host: host.name })))
  .reverse().sort((a, b) => b.time.localeCompare(a.time));
const dated = rows.filter((row) => row.in_use && row.first && row.kind !== "kubeconfig");

function dateSeverity(row) {
  const severity = worst(row.findings.filter((finding) => /expir|renewal_due/.test(finding.code)));
  return severity === "ok" && row.days < 0 ? "critical" : severity;
}

function showVerdict() {
  byId("verdict").className = report.verdict;
  byId("word").textContent = report.verdict.toUpperCase();
  byId("totals").textContent = totals;
  byId("cluster").textContent = report.cluster ?? "";
  document.title = `${report.verdict.toUpperCase()}: certificate audit${report.cluster ? ` of ${report.cluster}` : ""}`;
  const next = dated.filter((row) => row.days >= 0).sort((a, b) => a.days - b.days)[0];
  const processes = report.hosts.flatMap((host) => host.processes);
  byId("facts").textContent = [
    `Certificate audit of ${minute(report.time)}`,
    `${counted(dated.length, "certificate")} in use`,
    next && `the next ends in ${counted(next.days, "day")}`,
    processes.length && `${number(processes.filter((p) => p.state === "current").length)} of ${number(processes.length)} processes have loaded their files`,
    report.release && `clustercerts ${report.release}`,
  ].filter((fact) => fact).join(" · ");
}

function showGroups(limit) {
  const items = groups.slice(0, limit).map((group) => {
    const { first } = group;
    return el("li", {},
      badge(group.severity), " ",
      el("button", { onclick: () => filter({ severity: group.severity, text: group.code }) }, group.code), " ",
      el("span", "soft", `${group.count > group.hosts.length ? `${number(group.count)} findings ` : ""}on ${some(group.hosts)}`),
      el("p", {}, el("code", {}, [group.hosts.length > 1 && first.host, first.path].filter((part) => part).join(" ")), (group.hosts.length > 1 || first.path) && ": ", first.message),
      ...remedy(first));
  });
  byId("groups").replaceChildren(...(items.length ? items : [el("li", "soft", "Nothing.")]));
  more("more-groups", groups.length - limit, `Show ${groups.length - limit} more`, () => showGroups(groups.length));
}

function more(id, left, label, onclick) {
  Object.assign(byId(id), { hidden: left <= 0, textContent: label, onclick });
}

function showTimeline() {
  const PAST = 13, SLOT = 9;
  const ticks = [[0, ""], [14, "14 d"], [30, "30 d"], [90, "90 d"], [365, "1 y"], [3650, "10 y"], [36500, "100 y"]];

  // The ticks are evenly spaced, so the coming months get most of the room.
  function position(days) {
    const next = ticks.findIndex(([tick]) => tick > days);
    if (next <= 0) return next === 0 ? PAST / 2 - 1 : 100;
    const [from, to] = [ticks[next - 1][0], ticks[next][0]];
    return PAST + ((100 - PAST) * (next - 1 + (days - from) / (to - from))) / (ticks.length - 1);
  }

  const at = (percent, node) => Object.assign(node, { style: `left: ${percent}%` });
  const lane = (label, ...marks) => el("div", "lane", label, el("div", "track", ...marks));

  // Marks that would overlap become one, at the earliest date. One of another colour moves aside instead.
  function dots(kind, own) {
    const merged = [];
    for (const row of own) {
      const [last, left, severity] = [merged.at(-1), position(row.days), dateSeverity(row)];
      const expired = row.days < 0;
      if (last?.severity === severity && last.expired === expired && left - last.left < SLOT) last.same.push(row);
      else merged.push({ severity, expired, same: [row], left: Math.min(100, Math.max(left, last ? last.left + SLOT * 0.7 : 0)) });
    }
    return merged.map(({ left, severity, same }) => at(left, el("button", {
      className: `dot ${severity}`,
      title: `${kind}: from ${date(same[0].first.not_after)}, on ${some([...new Set(same.map((row) => row.host))])}`,
      onclick: () => filter({ kind }),
    }, String(same.length))));
  }

  const lanes = [...groupBy([...dated].sort((a, b) => a.days - b.days), (row) => row.kind)].map(([kind, own]) => lane(
    el("button", { title: own[0].purpose, onclick: () => filter({ kind }) }, kind),
    el("span", { className: "past critical", style: `width: ${PAST}%` }),
    ...ticks.map(([days]) => at(position(days), el("span", "grid"))),
    ...dots(kind, own)));
  const axis = [[-1, "expired"], ...ticks].map(([days, label]) => at(position(days), el("span", "tick", label)));
  byId("timeline").append(lane(el("span", {}), ...axis), ...lanes);
}

function showHosts() {
  const tone = (host) => (host.severity === "info" ? "ok" : host.severity);
  const byTone = groupBy(report.hosts, tone);
  const unseen = report.hosts.filter((host) => !host.inspected).length;
  byId("host-counts").textContent = ["critical", "warning", "ok"].filter((s) => byTone.has(s)).map((s) => `${number(byTone.get(s).length)} ${s}`).join(", ")
    + (unseen ? `; ${number(unseen)} not inspected` : "");
  byId("hosts").classList.toggle("many", report.hosts.length > NAMED_HOSTS);
  for (const host of report.hosts) {
    byId("hosts").append(el("button", {
      className: tone(host) + (host.inspected ? "" : " absent"),
      title: [`${host.name} (${host.roles.join(", ")}): ${tone(host)}`, ...host.processes.map((p) => `${p.name}: ${p.state}`)].join("\n"),
      onclick: () => filter({ host: host.name }),
    }, host.name));
  }
}

function details(row) {
  const list = (pairs) => el("dl", {}, ...pairs.filter(([, value]) => value).flatMap(([name, ...value]) => [el("dt", {}, name), el("dd", {}, ...value)]));
  const code = (text) => text && el("code", {}, text);
  return el("tr", "details", el("td", { colSpan: 2 }), el("td", { colSpan: 4 },
    list([
      ...row.findings.map((finding) => ["To fix", code(finding.code), ...remedy(finding)]),
      ["Used by", row.users], ["Key", code(row.key)], ["Link to", code(row.link)],
    ]),
    ...row.certificates.map((cert) => list([
      [cert.embedded === "cluster" ? "Trusts" : "Subject", cert.subject], ["Issuer", cert.issuer], ["Names", cert.names.join(", ")],
      ["Valid", `${cert.not_before} to ${cert.not_after}`], ["Algorithms", `${cert.key_type} key, signed with ${cert.signature}`],
      ["Serial", code(cert.serial)], ["SHA-256", code(cert.sha256)],
    ]))));
}

function tableRow(row) {
  const line = el("tr", { className: "row", tabIndex: 0, ariaExpanded: "false" },
    el("td", {}, row.in_use || row.findings.length ? badge(row.severity) : el("span", "soft", "unused")),
    el("td", "nowrap", row.host),
    el("td", "path", row.path),
    el("td", {}, row.purpose && el("p", {}, row.purpose), ...row.findings.map((finding) => el("p", `finding ${finding.severity}`, finding.message))),
    el("td", `number ${row.in_use ? dateSeverity(row) : ""}`, row.first && number(row.days)),
    el("td", "nowrap soft", row.first && date(row.first.not_after)));
  line.onclick = () => {
    const open = line.ariaExpanded === "true";
    line.ariaExpanded = String(!open);
    if (open) line.nextSibling.remove();
    else line.after(details(row));
  };
  line.onkeydown = (event) => event.key === "Enter" && line.click();
  return line;
}

function showRows(limit = PAGE) {
  const { host, severity, kind, text, unused } = Object.fromEntries(new FormData(form));
  const words = text.toLowerCase().split(/\s+/);
  const matching = rows.filter((row) => (!host || row.host === host) && (!kind || row.kind === kind)
    && (!severity || row.severity === severity || row.findings.some((finding) => finding.severity === severity))
    && (unused || kind || row.in_use || row.findings.length) && words.every((word) => row.text.includes(word)));
  byId("rows").replaceChildren(...matching.slice(0, limit).map(tableRow));
  if (!matching.length) byId("rows").append(el("tr", {}, el("td", { colSpan: 6, className: "soft" }, "No file matches.")));
  byId("count").textContent = `${number(matching.length)} of ${number(rows.length)}`;
  more("more-rows", matching.length - limit, `Show more (${number(matching.length - limit)} left)`, () => showRows(limit * 4));
}

// It follows the filters for host and text.
function showHistory(limit = EVENTS_SHOWN) {
  const { host, text } = Object.fromEntries(new FormData(form));
  const words = text.toLowerCase().split(/\s+/);
  const has = (event) => words.every((word) => Object.values(event).join(" ").toLowerCase().includes(word));
  const matching = events.filter((event) => (!host || event.host === host) && has(event));
  const serials = (event) => [...new Set([event.old_serial, event.new_serial])].filter((serial) => serial).join(" → ");
  byId("history").hidden = !matching.length;
  byId("events").replaceChildren(...matching.slice(0, limit).map((event) => el("tr", "event",
    el("td", "nowrap soft", event.time.replace("T", " ").slice(0, 19)),
    el("td", "nowrap", event.host),
    el("td", {}, el("p", {}, `${event.action} `, el("code", {}, event.what)), serials(event) && el("p", "soft", el("code", {}, serials(event)))),
    el("td", {}, event.why),
    el("td", { title: event.release ? `clustercerts ${event.release}` : "" }, event.by))));
  more("more-events", matching.length - limit, `Show more (${number(matching.length - limit)} left)`, () => showHistory(limit * 4));
}

function filter(values) {
  form.reset();
  for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
  form.oninput();
  byId("files").scrollIntoView();
}

function showCluster() {
  const options = (values) => values.map((value) => el("option", { value }, value));
  form.elements.host.append(...options(report.hosts.map((host) => host.name)));
  form.elements.kind.append(...options([...new Set(rows.map((row) => row.kind))].filter((kind) => kind).sort()));
  form.oninput = () => {
    showRows();
    showHistory();
  };
  form.onsubmit = (event) => event.preventDefault();
  showVerdict();
  showGroups(GROUPS_SHOWN);
  showTimeline();
  showHosts();
  form.oninput();
  byId("one").hidden = false;
}
