// Runs one script. The request and the answer are JSON; see javascript.py.
(request) => {
  const { parse, stringify } = JSON;
  const [code, returns, values, texts] = parse(request);
  let printed = null;

  values.forEach((value, index) => (globalThis[`__token${index}__`] = value));
  globalThis.__fill = (literal, quote = String) =>
    literal.replace(/__token(\d+)__/g, (marker, index) => quote(texts[index]));
  globalThis.__last = null;
  globalThis.print = (...words) => void (printed = (printed ?? "") + words.join(" ") + "\n");
  globalThis.console = { log: print };

  const value = (0, eval)(code); // called indirectly, so that the script can't see our variables
  return stringify(returns ? [value, printed, __last] : [null, printed, value]);
};
