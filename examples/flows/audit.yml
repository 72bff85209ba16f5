# yaml-language-server: $schema=../../reviewgraph/flow/flow.schema.json
description: Audit each module on its own, then merge what was found into one ranked list.

inputs:
  topic:
    default: errors that are swallowed or reported wrongly
  paths:
    description: Git pathspecs of the modules.
    default: ["*.py", ":!tests/"]

instructions: Audit this repository for {{ inputs.topic }}.
notes: Matters of style are not findings.

steps:
  modules:
    command: git -c core.quotePath=false ls-files -- {{ inputs.paths }}

  audit:
    needs: modules
    for_each: steps.modules.result
    agent: analyst
    instructions: Audit {{ item }}. Report only what you can point to.
    retries: 1
    schema:
      type: array
      items:
        type: object
        required: [path, line, problem]
        properties:
          path: {type: string}
          line: {type: integer}
          problem: {type: string}

  merge:
    needs: audit
    when: steps.audit.result | select | list
    agent: analyst
    instructions: |
      Merge the findings that share a cause, lose none, and put the most harmful first.

      {% for findings in steps.audit.result %}
      {% for finding in findings %}
      - {{ finding.path }}:{{ finding.line }}: {{ finding.problem }}
      {% endfor %}
      {% endfor %}
