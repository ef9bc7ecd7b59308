// Scripts are written for servers that run in UTC, so local time is UTC whatever the Mover's zone.
{
  const dates = Date.prototype;
  for (const name of Object.getOwnPropertyNames(dates)) {
    if (/^[gs]etUTC/.test(name)) dates[name.replace("UTC", "")] = dates[name];
  }
  dates.getTimezoneOffset = () => 0;

  const { parse, UTC } = Date;
  const zoned = (time) => (typeof time == "string" && /^[\d-]+[T ][\d:.]+$/.test(time) ? time + "Z" : time);
  Date.parse = (time) => parse(zoned(time));
  Date = new Proxy(Date, {
    construct: (Local, parts) => (parts.length > 1 ? new Local(UTC(...parts)) : new Local(...parts.map(zoned))),
  });
}
