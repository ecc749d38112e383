"use strict";
const CLIPS_AT_ONCE = 25;
const byId = (id) => document.getElementById(id);
let rows = [], matching = [], shown = 0;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

async function unpack(index) {
  const text = atob(document.querySelectorAll("script.rows")[index].textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function drawClip(row) {
  const clip = element("div", "clip", "");
  clip.append(element("p", "note", `${row.id} · ${row.groups[0]} · ${row.errors} errors in ${row.words} words`));
  const said = row.reference.split(" ").values(), heard = row.hypothesis.split(" ").values();
  for (const kind of row.operations) {
    const above = kind === "i" ? "·" : said.next().value, below = kind === "d" ? "·" : heard.next().value;
    clip.append(element("span", `pair ${kind}`, `${above}\n${below}`));
  }
  return clip;
}

function showMore() {
  byId("clips").append(...matching.slice(shown, (shown += CLIPS_AT_ONCE)).map(drawClip));
  byId("more").hidden = shown >= matching.length;
}

function filter() {
  const menus = [...byId("filters").querySelectorAll("select")].filter((menu) => menu.selectedIndex > 0);
  const wanted = byId("search").value.trim().toLowerCase();
  matching = rows.filter((row) =>
    menus.every((menu) => row.groups[menu.dataset.stratum] === menu.value) &&
    (!wanted || [row.id.toLowerCase(), row.reference, row.hypothesis].some((text) => text.includes(wanted))));
  const sum = (key) => matching.reduce((total, row) => total + row[key], 0);
  const rate = sum("words") ? `, WER ${(100 * sum("errors") / sum("words")).toFixed(2)}%` : "";
  byId("tally").textContent = `${matching.length} clips, ${sum("words")} words${rate}`;
  byId("clips").replaceChildren();
  shown = 0;
  showMore();
}

async function chooseSystem() {
  const index = byId("system").selectedIndex, data = await unpack(index);
  if (index !== byId("system").selectedIndex) return;
  rows = data.rows.map(([id, groups, reference, hypothesis, operations]) => ({
    id, groups, reference, hypothesis, operations,
    errors: operations.replaceAll("e", "").length,
    words: operations.replaceAll("i", "").length,
  })).sort((first, second) => second.errors - first.errors);
  byId("filters").replaceChildren(...data.strata.flatMap((name, stratum) => {
    const groups = [...new Set(rows.map((row) => row.groups[stratum]))].sort(new Intl.Collator("en", { numeric: true }).compare);
    if (groups.length < 2) return [];
    const label = element("label", "", `${name} `), menu = document.createElement("select");
    menu.name = name;
    menu.dataset.stratum = stratum;
    menu.append(new Option("all"), ...groups.map((group) => new Option(group, group)));
    label.append(menu);
    return [label];
  }));
  filter();
}

byId("system").addEventListener("change", chooseSystem);
byId("filters").addEventListener("change", filter);
byId("search").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
chooseSystem();
