version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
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
