import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/dist", "**/build"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["**/*.ts"], extends: [typescript.configs.recommended] },
  {
    files: ["**/src/**/*.ts"],
    languageOptions: { parserOptions: { projectService: true } },
    rules: { "@typescript-eslint/no-floating-promises": "error" },
  },
);
