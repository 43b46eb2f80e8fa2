// Puts a function's page first when the query is one of its names. The theme's own ranking
// treats a query as a prefix and favours rare words, so "relu" would lose to "relu6".

import names from "./names.js";
import { normaliseName } from "./spelling.js";

const spellings = new Map(Object.entries(names.spellings));
const input = document.querySelector(".md-search__input");
const rankedList = document.querySelector(".md-search-result__list");
const exactMatchList = createElement("ol", { className: rankedList.className });
rankedList.before(exactMatchList);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createResult(name) {
  const href = new URL(`../functions/${name}/`, import.meta.url);
  const article = createElement(
    "article",
    { className: "md-search-result__article md-typeset" },
    createElement("div", { className: "md-search-result__icon md-icon" }),
    createElement("h1", {}, name),
    createElement("p", {}, names.summaries[name]),
  );
  // Enter opens the result with the highest score.
  article.dataset.mdScore = "Infinity";
  const link = createElement("a", { className: "md-search-result__link", href, tabIndex: -1 }, article);
  return createElement("li", { className: "md-search-result__item" }, link);
}

function updateResults() {
  // A name may be typed as it appears in code, such as `F.gelu` or `torch.nn.GELU()`.
  const name = spellings.get(normaliseName(input.value.trim().replace(/^(\w+\.)+|\(.*$/g, "")));
  // Replacing an unchanged result would lose the keyboard focus.
  if (exactMatchList.querySelector("h1")?.textContent !== name) exactMatchList.replaceChildren(...(name ? [createResult(name)] : []));
  const page = exactMatchList.querySelector("a")?.pathname;
  for (const item of [...rankedList.children]) {
    if (item.querySelector("a").pathname === page) item.remove();
  }
}

input.addEventListener("input", updateResults);
new MutationObserver(updateResults).observe(rankedList, { childList: true });
