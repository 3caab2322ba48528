# The quick part of tools/lint, with the programs that it installs.
repos:
  - repo: local
    hooks:
      - {id: clang-format, name: clang-format, language: system, entry: clang-format -i, files: '\.(cc|h|cu)$'}
      - {id: ruff-check, name: ruff check, language: system, entry: build/venv/bin/ruff check --fix, types: [python]}
      - {id: ruff-format, name: ruff format, language: system, entry: build/venv/bin/ruff format, types: [python]}
      - {id: shellcheck, name: shellcheck, language: system, entry: shellcheck --external-sources, types: [bash]}
