# Copy this to .github/workflows/. It expects your plan in power-loss/plan.toml, and the testbed in
# tools/powerloss-testbed: a submodule, or a copy.
name: Power loss

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PLAN: power-loss/plan.toml
  TESTBED_CACHE: /var/tmp/powerloss-testbed

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true

      - name: Install the testbed
        run: |
          tools/powerloss-testbed/bootstrap true
          echo "$PWD/tools/powerloss-testbed/.venv/bin" >> "$GITHUB_PATH"
          # With KVM the guests are faster. They also run without it.
          if [ -e /dev/kvm ]; then sudo chmod a+rw /dev/kvm; fi

      - name: Restore the images
        id: images
        uses: actions/cache/restore@v5
        with:
          path: images.tar
          key: power-loss-${{ hashFiles('power-loss/*.toml', 'tools/powerloss-testbed/images/*.toml', 'tools/powerloss-testbed/testbed/image/*.py') }}

      # Only this step needs root. Its own cache keeps root's files out of the one that the run uses.
      - name: Build the images
        if: steps.images.outputs.cache-hit != 'true'
        run: sudo env "PATH=$PATH" TESTBED_CACHE=/var/tmp/powerloss-build testbed image export "$PLAN" images.tar

      - name: Save the images
        if: steps.images.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5
        with:
          path: images.tar
          key: ${{ steps.images.outputs.cache-primary-key }}

      # A failure exits with 1, and an inconclusive run with 3: both stop the release.
      - name: Cut the power
        run: |
          testbed image import images.tar
          testbed run "$PLAN" --out power-loss-run --deadline 25m

      - name: Summarise
        if: ${{ !cancelled() && hashFiles('power-loss-run/result.json') != '' }}
        run: |
          testbed report power-loss-run --format md >> "$GITHUB_STEP_SUMMARY"
          testbed verify power-loss-run

      - name: Keep the run folder
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: power-loss-run
          path: power-loss-run
