name: reviewgraph
description: Review a pull request, and verify each finding by executing it.
branding:
  icon: check-circle
  color: green

inputs:
  openai-api-key:
    description: The model's key. A fork's pull request is reviewed without it.
  openai-base-url:
    description: Another OpenAI-compatible endpoint.
  model:
    description: The model to use, or `none` to run only the analyzers.
  fail-on:
    description: Fail on a finding of at least this severity (critical, high, medium or low).
  max-cost:
    description: The budget for one review, in dollars.
  setup:
    description: A command that installs the test dependencies. It runs in the sandbox.
  test:
    description: The test command, if it is not detected.
  run-tests:
    description: Whether to run the project's tests (true or false).
    default: "true"
  post:
    description: Whether to post on the pull request (true or false).
    default: "true"
  pull-request:
    description: The pull request's number, for an event that names none.
  commit:
    description: Stop unless the pull request is at this commit. A fork's full review needs it.
  github-token:
    description: Reads the pull request and posts on it.
    default: ${{ github.token }}

outputs:
  status:
    description: complete, incomplete, or failed when there is no report.
    value: ${{ steps.review.outputs.status }}
  findings:
    description: The number of findings.
    value: ${{ steps.review.outputs.findings }}
  unverified:
    description: The number of candidates that stayed unverified.
    value: ${{ steps.review.outputs.unverified }}
  cost:
    description: What the model calls cost, in dollars.
    value: ${{ steps.review.outputs.cost }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.review.outputs.json }}
  sarif:
    description: The path of the SARIF report.
    value: ${{ steps.review.outputs.sarif }}

runs:
  using: composite
  steps:
    - name: Install reviewgraph
      id: install
      shell: bash
      # Outside the checkout, whose files could otherwise configure Python, pip and uv.
      working-directory: ${{ runner.temp }}
      env:
        UV_NO_CONFIG: "1"
      run: |
        tools="$RUNNER_TEMP/reviewgraph"
        python=python3
        if ! python3 -I -c 'import pip' 2>/dev/null; then
          python3 -I -m venv "$tools/pip"
          python="$tools/pip/bin/python"
        fi
        "$python" -I -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
          --require-hashes -r "$GITHUB_ACTION_PATH/action/uv.txt" --target "$tools/uv"
        uv="$tools/uv/bin/uv"
        # uv downloads Python 3.15 if the runner lacks it, and leaves PATH as it is.
        "$uv" venv --quiet --clear --no-project --python 3.15 "$tools/venv"
        "$uv" pip sync --quiet --python "$tools/venv" --require-hashes \
          "$GITHUB_ACTION_PATH/action/requirements.txt"
        "$uv" pip install --quiet --python "$tools/venv" --no-deps --no-build-isolation \
          "$GITHUB_ACTION_PATH"

    - name: Set up the sandbox
      id: sandbox
      if: runner.os == 'Linux'
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        has_sandbox() { bwrap --unshare-all --ro-bind / / true 2>/dev/null; }
        run_as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        install_bwrap() { run_as_root apt-get install -qy --no-install-recommends bubblewrap >/dev/null; }
        command -v bwrap >/dev/null || install_bwrap || { run_as_root apt-get update -qq && install_bwrap; } || true
        # Since 24.04, Ubuntu's AppArmor denies user namespaces to programs without a profile.
        has_sandbox || run_as_root apparmor_parser --replace <<'PROFILE' || true
        abi <abi/4.0>,
        profile reviewgraph-bwrap /usr/bin/bwrap flags=(unconfined) { userns, }
        PROFILE
        if ! has_sandbox && [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
          run_as_root sysctl -qw kernel.apparmor_restrict_unprivileged_userns=0 || true
        fi
        has_sandbox || echo "::warning::bubblewrap does not work on this runner, so nothing can be proved."

    # GitHub shows a cache saved on pull_request to that pull request alone. Other events share
    # theirs, and a fork can write its own, so neither reads or saves any state.
    - name: Restore cached replies
      id: restore
      if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/reviewgraph/state/journal.sqlite*
        key: reviewgraph-${{ github.event.pull_request.number }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: reviewgraph-${{ github.event.pull_request.number }}-${{ github.job }}-${{ strategy.job-index }}-

    - name: Review
      id: review
      shell: bash
      env:
        OPENAI_API_KEY: ${{ inputs.openai-api-key || env.OPENAI_API_KEY }}
        OPENAI_BASE_URL: ${{ inputs.openai-base-url || env.OPENAI_BASE_URL }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        REVIEWGRAPH_STATE_DIR: ${{ runner.temp }}/reviewgraph/state
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_SETUP: ${{ inputs.setup }}
        INPUT_TEST: ${{ inputs.test }}
        INPUT_RUN_TESTS: ${{ inputs.run-tests }}
        INPUT_POST: ${{ inputs.post }}
        INPUT_PULL_REQUEST: ${{ inputs.pull-request }}
        INPUT_COMMIT: ${{ inputs.commit }}
      run: exec "$RUNNER_TEMP/reviewgraph/venv/bin/python" -I -m reviewgraph.action

    - name: Save replies for the next push
      if: always() && steps.restore.outcome == 'success'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/reviewgraph/state/journal.sqlite*
        key: ${{ steps.restore.outputs.cache-primary-key }}
