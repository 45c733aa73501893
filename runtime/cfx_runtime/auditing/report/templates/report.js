"use strict";

const dialog = document.querySelector("dialog");

// An enlarged picture has an entry in the history, so that Back closes it and stays on the page.
function enlargeOnClick() {
  addEventListener("click", ({ target }) => {
    if (dialog.open) {
      if (!target.closest("figcaption")) dialog.close();
    } else if (target.closest(".pictures")) {
      const figure = target.closest("figure").cloneNode(true);
      figure.querySelector(".pictures").removeAttribute("title");
      dialog.querySelector("figure").replaceWith(figure);
      history.pushState({ enlarged: true }, "");
      dialog.showModal();
    }
  });
  dialog.addEventListener("close", () => {
    if (history.state?.enlarged) history.back();
  });
  addEventListener("popstate", () => {
    if (!history.state?.enlarged) dialog.close();
    else if (dialog.querySelector("img")) dialog.showModal();
  });
}

// A link that is followed from an enlarged picture takes over the picture's entry.
function goTo(hash) {
  if (dialog.open) history.replaceState(null, "", hash);
  else history.pushState(null, "", hash);
  dialog.close();
}

// The keyboard goes where the eye does, so that the next Tab carries on from there.
function reveal(top, focused = top) {
  const folded = top.closest("details");
  if (folded) folded.open = true;
  top.scrollIntoView();
  focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
}

function followLinks(showErrors) {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    const keys = link.dataset.filter;
    goTo(keys ? `#errors:${keys}` : link.hash);
    showErrors?.();
    if (keys) reveal(document.forms.filters, document.getElementById("rows"));
    else reveal(document.querySelector(link.hash));
  });
}

// The choice is kept in the address, as #errors:KEY,KEY, so that Back undoes it.
// Returns the function that makes the list fit the address.
function filterErrors(form) {
  const menus = [...form.querySelectorAll("select")];
  const options = [...form.querySelectorAll("option:not([value=''])")];
  const names = new Map(options.map((option) => [option.value, option.text]));
  const rows = [...document.getElementById("rows").children];
  const count = (number) => number.toLocaleString("en");

  function show() {
    const keys = location.hash.match(/^#errors:(.*)/)?.[1].split(",") ?? [];
    for (const menu of menus) {
      menu.value = [...menu.options].find((option) => keys.includes(option.value))?.value ?? "";
    }
    const chosen = menus.filter((menu) => menu.value);
    // An option counts the rows that choosing it would show: those that pass the other menus.
    const counts = new Map(menus.map((menu) => [menu, new Map()]));
    let shown = 0;
    for (const row of rows) {
      const own = row.dataset.keys.split(" ");
      const failed = chosen.filter((menu) => !own.includes(menu.value));
      row.hidden = failed.length > 0;
      shown += !row.hidden;
      if (failed.length > 1) continue;
      for (const tally of (row.hidden ? failed : menus).map((menu) => counts.get(menu))) {
        for (const key of own) tally.set(key, (tally.get(key) ?? 0) + 1);
      }
    }
    for (const option of options) {
      const matches = counts.get(option.parentNode).get(option.value) ?? 0;
      option.text = `${names.get(option.value)} (${count(matches)})`;
      option.disabled = !matches && !option.selected;
    }
    const which = chosen.map((menu) => `${menu.dataset.title.toLowerCase()} ${names.get(menu.value)}`);
    const all = `${count(rows.length)} error${rows.length === 1 ? "" : "s"}`;
    form.elements.shown.value = chosen.length ? `${count(shown)} of ${all}: ${which.join("; ")}` : all;
    form.querySelector("[type=reset]").hidden = !chosen.length;
  }

  function choose(keys) {
    goTo(keys ? `#errors:${keys}` : "#errors");
    show();
  }

  form.addEventListener("change", () => choose(menus.map((x) => x.value).filter(Boolean).join()));
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    choose("");
    menus[0].focus(); // The button that had the focus is hidden now.
  });
  addEventListener("popstate", show);
  show();
  if (location.hash.startsWith("#errors:")) form.scrollIntoView();
  return show;
}

function unfoldForPrint() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open], .images)")];
    for (const details of folded) details.open = true;
    for (const image of document.images) image.loading = "eager";
  });
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
}

document.body.classList.add("scripted");
enlargeOnClick();
unfoldForPrint();
followLinks(document.forms.filters && filterErrors(document.forms.filters));
