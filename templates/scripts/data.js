// What `shapetrace/report/html.py` put into the page: the reader's language, the calls, and the values.

export const DATA = JSON.parse(document.getElementById("data").textContent);

export function say(key, fields = {}) {
  return DATA.words[key].replace(/\{(\w+)\}/g, (_, name) => fields[name]);
}
