// What surrounds a page: which one shows, the title, the sidebar, the trail of callers and the notice.

import { formatAddress, unescaped } from "./address.js";
import { callersOf, chosenCall, isCalledFrom } from "./calls.js";
import { say } from "./data.js";
import { all, make } from "./dom.js";
import { functionOf, PAGES } from "./pages.js";
import { state } from "./state.js";

const REPORT_TITLE = document.title;
const menuButton = document.getElementById("menu");
const sidebar = document.getElementById("sidebar");

// A link's `href` follows the state, so the address that it was written with is kept beside it.
export function writtenAddress(link) {
  link.dataset.to ??= link.getAttribute("href").slice(1);
  return link.dataset.to;
}

// The page under which a link stands in the sidebar, if any.
export function pageAbove(link) {
  const above = link.closest("#tree li")?.parentNode.closest("li:has(> a)")?.firstElementChild;
  return above && writtenAddress(above);
}

// Scrolls the sidebar alone: `scrollIntoView` would move the page too.
function revealCurrentLink() {
  const link = sidebar.querySelector("[aria-current]")?.getBoundingClientRect();
  const { top, bottom } = sidebar.getBoundingClientRect();
  if (link && (link.top < top || link.bottom > bottom)) sidebar.scrollTop += link.top - (top + bottom) / 2;
}

export function openMenu(isOpen) {
  document.body.classList.toggle("menu-open", isOpen);
  menuButton.ariaExpanded = isOpen;
  if (isOpen) revealCurrentLink();
}

export function listenToMenu() {
  menuButton.onclick = () => openMenu(menuButton.ariaExpanded !== "true");
}

// `missing` is an address that names nothing in this report, or null.
export function showPage(missing) {
  for (const [id, page] of PAGES) if (page.hidden === (id === state.page)) page.hidden = !page.hidden;
  document.title = `${PAGES.get(state.page).dataset.title} · ${REPORT_TITLE}`;
  const notice = document.getElementById("not-found");
  notice.hidden = !missing;
  notice.textContent = missing ? say("not_found", { address: unescaped(missing) }) : "";
  openMenu(false);
}

// A function may stand under several callers. The row that is marked is that of the chosen call.
export function drawSidebar() {
  const links = all(sidebar, "#tree a");
  const own = links.filter((link) => functionOf(writtenAddress(link)) === functionOf(state.page));
  const current =
    own.find((link) => pageAbove(link) && isCalledFrom(chosenCall(state), pageAbove(link))) ?? own[0];
  if (current?.ariaCurrent) return;
  for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  revealCurrentLink();
}

// Each link leads to the very step that made the chosen call.
export function drawCrumbs() {
  const crumbs = PAGES.get(state.page).querySelector(".crumbs");
  const linkTo = (caller) =>
    make("a", { href: `#${formatAddress(caller)}` }, PAGES.get(caller.page).dataset.title);
  const trail = callersOf(state).reverse();
  const key = trail.map(formatAddress).join();
  if (!crumbs || crumbs.dataset.trail === key) return;
  crumbs.dataset.trail = key;
  crumbs.replaceChildren(crumbs.firstElementChild, ...trail.flatMap((caller) => [" › ", linkTo(caller)]));
}
