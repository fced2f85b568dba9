// Numbers for people to read.

export const count = (number) => Math.round(number).toLocaleString("en");

export const rate = (number) => (number > 0 && number < 100 ? number.toFixed(1) : count(number));

export const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

// Of "org/name:Q4_K_M", or of a path.
export const shortName = (model) => model.split("/").findLast(Boolean) ?? model;
