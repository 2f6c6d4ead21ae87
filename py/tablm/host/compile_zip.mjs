// node compile_zip.mjs PYODIDE_FOLDER ARCHIVE...
// Runs compile_zip.py under Pyodide on each zip file, and replaces the file by the result.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { argv } from "node:process";
import { pathToFileURL } from "node:url";

const [folder, ...archives] = argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(join(folder, "pyodide.mjs")));
const pyodide = await loadPyodide({ indexURL: folder });
pyodide.runPython(readFileSync(new URL("compile_zip.py", import.meta.url), "utf8"));

for (const archive of archives) {
  pyodide.FS.writeFile("/sources.zip", readFileSync(archive));
  pyodide.globals.get("compile_archive")("/sources.zip", "/compiled.zip");
  writeFileSync(archive, pyodide.FS.readFile("/compiled.zip"));
}
