# yaml-language-server: $schema=../../reviewgraph/flow/flow.schema.json
description: Find the cause of a bug, fix it, and have two independent reviewers judge the fix.

inputs:
  bug:
    description: What goes wrong.
  test:
    description: The project's test command, a word at a time.
    default: [python, -m, pytest, -q]

instructions: "Fix this bug: {{ inputs.bug }}"
notes: Leave unrelated code alone, and weaken no test.

steps:
  analyse:
    agent: analyst
    instructions: Find the cause. Reproduce it if you can.
    schema:
      type: object
      required: [cause, files]
      properties:
        cause: {type: string}
        files: {type: array, items: {type: string}}

  fix:
    needs: analyse
    agent: developer
    instructions: |
      Mend the cause, and add a test that fails without your change.

      The cause: {{ steps.analyse.result.cause }}
      Start with: {{ steps.analyse.result.files | join(", ") }}

  test:
    needs: fix
    command: "{{ inputs.test }}"

  review:
    needs: test
    gate:
      reviewers: 2
      checklist:
        - The change removes the cause of the bug, not only a symptom.
        - A test would fail without the change.
        - Nothing unrelated has changed.
    loop: {to: fix, rounds: 3}
