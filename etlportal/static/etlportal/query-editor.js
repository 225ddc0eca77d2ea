"use strict";

// Colours queries, and marks the place of a mistake. The text area itself stays a plain one.
{
  const KEYWORDS = "select|distinct|top|as|from|where|and|or|not|exists|like|order|group|by|asc|desc|limit|offset|fetch|"
    + "union|all|null|true|false";
  const AQL_KEYWORDS = "contains|matches|ehr|version|composition|section|observation|evaluation|instruction|action|"
    + "admin_entry|cluster";
  const SQL_KEYWORDS = "with|recursive|join|inner|left|right|full|outer|cross|on|using|having|in|is|between|case|when|then|"
    + "else|end|cast|over|partition|intersect|except|values|call|exec|execute|create|table|index";
  const tokens = (...kinds) => new RegExp([
    ...kinds,
    String.raw`(?<parameter>(?<![\w:])[$:][a-z_]\w*)`,
    String.raw`(?<figure>\b\d+(?:\.\d+)?\b)`,
  ].join("|"), "gi");
  // By the value of data-highlight. Any other language has only its parameters and numbers coloured.
  const LANGUAGES = {
    AQL: tokens(
      String.raw`(?<comment>--.*)`,
      String.raw`(?<text>'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")`,
      String.raw`(?<node>openEHR-[\w.-]+|\b(?:at|id)\d[\d.]*)`,
      String.raw`(?<keyword>(?<![\w/])(?:${KEYWORDS}|${AQL_KEYWORDS})(?![\w/]))`,
    ),
    HFQL: tokens(
      String.raw`(?<text>'(?:\\.|[^'\\\n])*')`,
      String.raw`(?<keyword>(?<![\w.])(?:select|from|where|and|as|in|group|order|by|asc|desc|limit|search_match)(?![\w.]))`,
    ),
    ViewDefinition: tokens(
      String.raw`(?<comment>(?<!\S)#.*)`,
      String.raw`(?<keyword>(?<=(?:^|\n|[{,-])\s*)"?[\w.:-]+"?(?=:\s))`,
      String.raw`(?<text>'[^'\n]*')`,
      String.raw`(?<node>%\w+|(?<=\w)\$[a-z_]\w*)`,
    ),
    SQL: tokens(
      String.raw`(?<comment>--.*|/\*[^]*?(?:\*/|$))`,
      String.raw`(?<text>'[^']*')`,
      String.raw`(?<node>"[^"\n]*"|\x60[^\x60\n]*\x60)`,
      String.raw`(?<keyword>(?<![\w.])(?:${KEYWORDS}|${SQL_KEYWORDS})\b)`,
    ),
  };

  const span = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });

  function coloured(text, { dataset }) {
    const pieces = document.createDocumentFragment();
    let done = 0;
    for (const match of text.matchAll(LANGUAGES[dataset.language] ?? tokens())) {
      pieces.append(text.slice(done, match.index), span(Object.keys(match.groups).find((kind) => match.groups[kind]), match[0]));
      done = match.index + match[0].length;
    }
    pieces.append(text.slice(done));
    return pieces;
  }

  function paint(area, mistake) {
    // The space gives a last empty line its height, and a mistake at the very end something to mark.
    const text = `${area.value} `;
    if (!mistake?.line) return area.previousElementSibling.replaceChildren(coloured(text, area));
    const before = text.split("\n").slice(0, mistake.line - 1).reduce((sum, line) => sum + line.length + 1, 0);
    const start = Math.min(before + (mistake.column - 1), text.length - 1);
    const word = text.slice(start).match(/^(\w+|[^])/)[0];
    const rest = text.slice(start + word.length);
    area.previousElementSibling.replaceChildren(coloured(text.slice(0, start), area), span("mistake", word), coloured(rest, area));
  }

  // The check of a query draws its parameters again, perhaps while a value is being typed.
  let typed = [];
  const fieldsOf = (value) => [...value.querySelectorAll("input[id], select")];
  const values = () => [...document.querySelectorAll("#query-state .value")];
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (detail.target.id !== "query-state") return;
    typed = values().map((value) => [value.dataset.name, fieldsOf(value).map((field) => (
      { text: field.value, hasFocus: field === document.activeElement, caret: field.selectionStart }
    ))]);
  });
  document.addEventListener("htmx:afterSwap", () => {
    for (const [name, states] of typed.splice(0)) {
      const value = values().find((each) => each.dataset.name === name);
      (value ? fieldsOf(value) : []).forEach((field, n) => {
        field.value = states[n].text;
        if (!states[n].hasFocus) return;
        field.focus();
        field.setSelectionRange?.(states[n].caret, states[n].caret);
      });
    }
  });

  htmx.onLoad(() => {
    for (const element of document.querySelectorAll("[data-highlight]")) {
      element.dataset.language = element.dataset.highlight;
      delete element.dataset.highlight;
      if (element.tagName === "PRE") {
        element.replaceChildren(coloured(element.textContent, element));
        continue;
      }
      const frame = Object.assign(document.createElement("div"), { className: "highlighted" });
      const hadFocus = document.activeElement === element;
      element.before(frame);
      frame.append(Object.assign(document.createElement("pre"), { ariaHidden: "true" }), element);
      if (hadFocus) element.focus();
      element.addEventListener("input", () => paint(element));
      paint(element);
    }
    const area = document.getElementById("query");
    if (area) paint(area, document.getElementById("query-state").dataset);
  });
}
