// The browser's decoders, and what they do not tell: a picture's size before memory is taken for
// it, and whether its file is whole. Firefox shows half a file as half a picture.
(() => {
  const text = (bytes) => String.fromCharCode(...bytes);

  /** Whether these bytes come anywhere from `start` on. Phones append videos to their photos. */
  function holds(bytes, start, wanted) {
    for (let at = bytes.length; at > start && (at = bytes.lastIndexOf(wanted[0], at - 1)) >= start; ) {
      if (wanted.every((byte, index) => bytes[at + index] === byte)) return true;
    }
    return false;
  }

  function jpeg(bytes, view) {
    let size;
    for (let at = 2; ; ) {
      const marker = view.getUint16(at);
      if (marker === 0xffda) return { size, whole: holds(bytes, at, [0xff, 0xd9]) };
      const startsFrame = marker >> 4 === 0xffc && ![0xffc4, 0xffc8, 0xffcc].includes(marker);
      if (startsFrame) size = [view.getUint16(at + 7), view.getUint16(at + 5)];
      const isPadding = marker <= 0xff00 || marker === 0xffff;
      at += isPadding ? 1 : 2 + view.getUint16(at + 2);
    }
  }

  const png = (bytes, view) => ({
    size: [view.getUint32(16), view.getUint32(20)],
    whole: holds(bytes, 8, new TextEncoder().encode("IEND")),
  });

  /** Only its first frame is used, so only that must be whole. */
  function gif(bytes, view) {
    const palette = (flags) => (flags & 0x80 ? 6 << (flags & 7) : 0);
    for (let at = 13 + palette(bytes[10]), isFrame = false; !isFrame; at++) {
      isFrame = view.getUint8(at) === 0x2c;
      at += isFrame ? 11 + palette(bytes[at + 9]) : 2;
      while (view.getUint8(at)) at += bytes[at] + 1;
    }
    return { size: [view.getUint16(6, true), view.getUint16(8, true)], whole: true };
  }

  const webp = (bytes, view) => ({ whole: view.getUint32(4, true) + 8 <= bytes.length });
  const bmp = (bytes, view) => ({ whole: view.getUint32(2, true) <= bytes.length });

  const KINDS = [
    ["JPEG", /^\xff\xd8\xff/, jpeg],
    ["PNG", /^\x89PNG/, png],
    ["GIF", /^GIF8[79]a/, gif],
    ["WebP", /^RIFF....WEBP/s, webp],
    ["BMP", /^BM....\0\0\0\0/s, bmp],
    ["AVIF", /^....ftypavi[fs]/s],
    ["HEIC", /^....ftyp(hei|hev|m[is]f1)/s],
    ["TIFF", /^(II\*\0|MM\0\*)/],
    ["JPEG XL", /^(\xff\n|....JXL )/s],
    ["PDF", /^%PDF/],
    ["HTML", /^[^<]{0,8}<(!doctype )?html/i],
    ["SVG", /<svg[\s>]/],
  ];

  function header(buffer) {
    const bytes = new Uint8Array(buffer);
    const start = text(bytes.subarray(0, 1024));
    const [kind = "", , read] = KINDS.find(([, pattern]) => pattern.test(start)) ?? [];
    try {
      const { size = [0, 0], whole = true } = read?.(bytes, new DataView(buffer)) ?? {};
      return [kind, whole, ...size];
    } catch {
      return [kind, false, 0, 0]; // it read past the end
    }
  }

  /** Turned as its EXIF says. Its colour profile is left aside, as transformers leaves it. */
  const decode = (blob) => createImageBitmap(blob, { colorSpaceConversion: "none" });

  /** RGBA bytes, on white. */
  function rows(bitmap, top, count) {
    const canvas = new OffscreenCanvas(bitmap.width, count);
    const context = canvas.getContext("2d", { willReadFrequently: true });
    context.fillStyle = "white";
    context.fillRect(0, 0, bitmap.width, count);
    context.drawImage(bitmap, 0, -top);
    return context.getImageData(0, 0, bitmap.width, count).data;
  }

  async function jpegOf(rgba, width, height) {
    const canvas = new OffscreenCanvas(width, height);
    const image = new ImageData(new Uint8ClampedArray(rgba.buffer), width, height);
    canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
    return (await canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 })).arrayBuffer();
  }

  return { header, decode, rows, jpegOf };
})();
