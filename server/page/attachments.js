// From the files that a user pastes, drops or picks to a message's attachments.
import { element, icon, iconButton } from "./dom.js";
import { bytes } from "./format.js";

// Every request carries all of its chat's images, and a model sees far fewer pixels than a camera makes.
const MOST_IMAGE_BYTES = 1 << 20;
const LONGEST_SIDE = 2048;
const MOST_TEXT_BYTES = 4 << 20;
const SERVER_READS = ["image/png", "image/jpeg", "image/webp", "image/gif"];

const dataUrlOf = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

async function readImage(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("this browser cannot read it as an image");
  });
  if (file.size <= MOST_IMAGE_BYTES && SERVER_READS.includes(file.type)) return dataUrlOf(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = element("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.92);
}

// UTF-8, UTF-16 with its mark, or else Windows' Western code page.
function decoded(content) {
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[content.subarray(0, 2).join()];
  try {
    return new TextDecoder(marked ?? "utf-8", { fatal: true }).decode(content);
  } catch {
    return new TextDecoder("windows-1252").decode(content);
  }
}

async function readText(file) {
  if (file.size > MOST_TEXT_BYTES) throw new Error(`it is larger than ${bytes(MOST_TEXT_BYTES)}`);
  const text = decoded(new Uint8Array(await file.arrayBuffer()));
  if (text.startsWith("%PDF-")) throw new Error("it is a PDF; attach its text, or pictures of its pages");
  if (text.includes("\0")) throw new Error("it is neither an image nor text");
  if (!text) throw new Error("it is empty");
  return text.replaceAll("\r\n", "\n");
}

// Throws an Error that says what is wrong with the file.
export async function readAttachment(file) {
  const isImage = file.type.startsWith("image/") && file.type !== "image/svg+xml";
  return { name: file.name, ...(isImage ? { image: await readImage(file) } : { text: await readText(file) }) };
}

// With `onRemove`, it is small and has a button for that.
export function attachmentView({ name, image }, onRemove) {
  if (image && !onRemove) return element("img", { class: "picture", src: image, alt: name });
  return element(
    "span",
    { class: "attachment", title: name },
    image ? element("img", { src: image, alt: "" }) : icon("file"),
    element("span", { class: "clipped" }, name),
    onRemove && iconButton("close", `Remove ${name}`, onRemove),
  );
}
