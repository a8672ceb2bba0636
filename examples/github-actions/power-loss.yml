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
          # It takes a rule, since udev would undo a chmod when a package is installed.
          if [ -e /dev/kvm ]; then
            echo 'KERNEL=="kvm", MODE="0666"' | sudo tee /etc/udev/rules.d/99-power-loss-kvm.rules
            sudo udevadm control --reload-rules
            sudo udevadm trigger --settle --name-match=kvm
          fi

      # The newest archive, even if it is out of date. The next step finds out what it lacks.
      - name: Restore the images
        id: images
        uses: actions/cache/restore@v5
        with:
          path: images.tar
          key: power-loss-${{ env.PLAN }}-${{ github.run_id }}
          restore-keys: power-loss-${{ env.PLAN }}-

      # Only this step needs root. Its own cache keeps root's files out of the one that the run uses.
      # images.txt gets the name of each image, which is a digest of all that decides it.
      - name: Build the images that are missing
        run: |
          as_root() { sudo env "PATH=$PATH" TESTBED_CACHE=/var/tmp/powerloss-build "$@"; }
          if [ -e images.tar ]; then
            as_root testbed image import images.tar || echo "Building every image again."
            rm images.tar
          fi
          as_root testbed image export "$PLAN" images.tar > images.txt

      - name: Save the images, if they changed
        if: ${{ !contains(steps.images.outputs.cache-matched-key, hashFiles('images.txt')) }}
        uses: actions/cache/save@v5
        with:
          path: images.tar
          key: power-loss-${{ env.PLAN }}-${{ hashFiles('images.txt') }}-${{ github.run_id }}

      # A failure exits with 1, and an inconclusive run with 3: both stop the release.
      # A cell that the deadline cuts short cannot pass.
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
