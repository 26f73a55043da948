version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    staticcheck:
      # revive checks names and comments. Naming an embedded field often reads better (QF1008).
      checks: [all, -QF1008, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: indent-error-flow
        - name: var-naming
        - name: receiver-naming
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
