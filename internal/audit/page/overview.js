
// The overview of several clusters. Its list is in the order of `clusters`.
const ENDINGS_SHOWN = 5;
const clusterLink = (name) => el("a", { href: linkTo(name) }, name);
const doubts = (standing, tag) => standing.doubts.map((doubt) => el(tag, `doubt ${standing.severity}`, doubt));
const daysCell = (end) => el("td", `number ${end?.days_left < 14 ? "critical" : end?.days_left < 30 ? "warning" : ""}`, end && number(end.days_left));

function ago(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"]].find(([size]) => Math.abs(seconds) >= 2 * size) ?? [60, "minute"];
  const span = counted(Math.floor(Math.abs(seconds) / size), unit);
  return Math.abs(seconds) < 60 ? "just now" : seconds < 0 ? `in ${span}` : `${span} ago`;
}

function showEndings(limit) {
  const all = overview.next_to_end;
  byId("endings").replaceChildren(...all.slice(0, limit).map((end) => el("tr", {},
    daysCell(end), el("td", "nowrap soft", date(end.not_after)), el("td", {}, clusterLink(end.cluster)),
    el("td", {}, end.kind), el("td", "path", end.path), el("td", {}, some(end.hosts)))));
  if (!all.length) byId("endings").append(el("tr", {}, el("td", { colSpan: 6, className: "soft" }, "No audit found a valid certificate.")));
  more("more-endings", all.length - limit, `Show ${all.length - limit} more`, () => showEndings(all.length));
}

function standingRow(standing, index) {
  const { report, groups, totals } = clusters[index];
  const codes = [...new Set(groups.filter((group) => rank(group.severity) >= rank("warning")).map((group) => group.code))];
  return el("tr", {},
    el("td", {}, badge(standing.severity)),
    el("td", {}, clusterLink(standing.cluster)),
    el("td", {}, ...doubts(standing, "p"), el("p", {}, totals, codes.length && el("span", "soft", `: ${some(codes)}`))),
    daysCell(standing.next_to_end),
    el("td", "nowrap", ago(standing.age_seconds), " ", el("span", "soft", minute(report.time))));
}

function showOverview() {
  const bySeverity = groupBy(overview.clusters, (standing) => standing.severity);
  const counts = [...bySeverity].map(([severity, same]) => `${number(same.length)} ${severity}`).join(", ");
  const word = overview.verdict.toUpperCase(), total = counted(clusters.length, "cluster");
  document.title = `${word}: certificate audits of ${total}`;
  byId("all-verdict").className = overview.verdict;
  byId("all-word").textContent = word;
  byId("all-totals").textContent = bySeverity.size > 1 ? `${total}: ${counts}` : total;
  byId("all-facts").textContent = [
    `Days and ages as of ${minute(overview.time)}`,
    counted(clusters.reduce((sum, one) => sum + one.report.hosts.length, 0), "host"),
    `clustercerts ${overview.release}`,
  ].join(" · ");
  showEndings(ENDINGS_SHOWN);
  byId("clusters").append(...overview.clusters.map(standingRow));
  byId("all").hidden = false;
}

if (opened) showCluster();
else showOverview();
if (overview) {
  const standing = overview.clusters[clusters.indexOf(opened)];
  byId("back").append(...(standing ? doubts(standing, "p") : []));
  byId("back").hidden = false;
  onhashchange = () => location.reload();
}
