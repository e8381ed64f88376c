# Save as .github/workflows/accuracy.yml. The repository variable ULPWATCH_REPOSITORY says where you
# keep ulpwatch, as OWNER/NAME.
name: accuracy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      # Runners differ in their vector instructions. Set the same for `ulpwatch gate --update`.
      ATEN_CPU_CAPABILITY: avx2
      ONEDNN_MAX_CPU_ISA: AVX2
      MKL_ENABLE_INSTRUCTIONS: AVX2
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ULPWATCH_REPOSITORY }}
          path: .ulpwatch-action
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Install your own project here, if its kernels import it.
      - uses: ./.ulpwatch-action
        with:
          suite: ulpwatch.toml
