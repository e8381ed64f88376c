name: ulpwatch gate
description: Fail when an elementwise kernel is less accurate than its committed baseline.

inputs:
  suite:
    description: The suite file.
    default: ulpwatch.toml
  baseline:
    description: The baseline file. By default it is the one beside the suite.
    default: ""
  device:
    description: cpu or cuda[:N]. By default the suite decides.
    default: ""
  extras:
    description: Extras to install, such as jax,triton.
    default: ""
  server:
    description: The URL of an ulpwatch server to publish the run to.
    default: ""
  token:
    description: That server's write token.
    default: ""
  artifact:
    description: The name for the reports. Each job of a matrix needs its own.
    default: ulpwatch

runs:
  using: composite
  steps:
    - name: Install ulpwatch
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"

    - name: Keep the oracle's tables and compiled code
      uses: actions/cache@v4
      with:
        path: ~/.cache/ulpwatch
        key: ulpwatch-${{ runner.os }}-${{ runner.arch }}-${{ github.sha }}
        restore-keys: ulpwatch-${{ runner.os }}-${{ runner.arch }}-

    - name: Gate
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        BASELINE: ${{ inputs.baseline }}
        DEVICE: ${{ inputs.device }}
        SERVER: ${{ inputs.server }}
        ULPWATCH_TOKEN: ${{ inputs.token }}
      run: |
        python -m ulpwatch gate "--suite=$SUITE" ${BASELINE:+"--baseline=$BASELINE"} \
          ${DEVICE:+"--device=$DEVICE"} ${SERVER:+"--server=$SERVER"} \
          --junit ulpwatch-report/junit.xml --markdown ulpwatch-report/comment.md \
          --html ulpwatch-report/report.html

    - name: Upload the reports
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ulpwatch-report
