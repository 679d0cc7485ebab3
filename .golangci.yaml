version: "2"
run:
  build-tags: [qemu, long, lint]
linters:
  default: standard
  enable: [bodyclose, containedctx, copyloopvar, errorlint, gocritic, misspell, noctx, nolintlint, revive, thelper, unconvert, usetesting]
  settings:
    staticcheck:
      # Messages may start with a proper name, such as Ignition.
      checks: [all, -ST1005]
    revive:
      rules:
        - name: exported
        - name: context-as-argument
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
