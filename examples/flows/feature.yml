# yaml-language-server: $schema=../../reviewgraph/flow/flow.schema.json
description: Plan a feature, build its three parts at once, verify them together, and ask a person.

inputs:
  feature:
    description: What to build.
  test:
    description: The project's test command, a word at a time.
    default: [python, -m, pytest, -q]

instructions: "Build this feature: {{ inputs.feature }}"

steps:
  plan:
    agent: analyst
    instructions: |
      Split the work among three developers who cannot talk to each other.
      Spell out the interface that they share.
    schema:
      type: object
      required: [interface, backend, frontend, tests]
      properties:
        interface: {type: string}
        backend: {type: string}
        frontend: {type: string}
        tests: {type: string}

  backend:
    needs: plan
    agent: developer
    instructions: "{{ steps.plan.result.backend }} Keep to: {{ steps.plan.result.interface }}"
    writes: backend/

  frontend:
    needs: plan
    agent: developer
    instructions: "{{ steps.plan.result.frontend }} Keep to: {{ steps.plan.result.interface }}"
    writes: frontend/

  tests:
    needs: plan
    agent: developer
    instructions: "{{ steps.plan.result.tests }} Keep to: {{ steps.plan.result.interface }}"
    notes: The code under test is being written now, so your tests cannot pass yet.
    writes: tests/

  # A step that needs several writing steps starts from their merged commits.
  integrate:
    needs: [backend, frontend, tests]
    command: "{{ inputs.test }}"

  verify:
    needs: integrate
    gate:
      - The feature works as it was asked for.
      - Backend and frontend agree on the interface.
      - The tests would notice if the feature broke.
    loop: {to: [backend, frontend, tests], rounds: 3}

  approve:
    needs: verify
    approval: Keep this feature?
    loop: {to: plan, rounds: 3}
