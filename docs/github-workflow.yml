# Copy to .github/workflows/shmfault.yml, and set the repository variable SHMFAULT_GIT_URL to the
# git URL of shmfault. SHMFAULT_REV, if set, pins a commit.
name: shmfault

on: [push, pull_request]

permissions:
  contents: read

jobs:
  scenarios:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4

      - name: Install shmfault
        env:
          URL: ${{ vars.SHMFAULT_GIT_URL }}
          REV: ${{ vars.SHMFAULT_REV }}
        run: |
          cargo install --locked --git "${URL:?set the repository variable SHMFAULT_GIT_URL}" \
            ${REV:+--rev "$REV"} shmfault

      # Build the programs that your scenarios run here.

      - name: Run the scenarios
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: shmfault test --shard "$SHARD" --no-skip --junit shmfault.xml --html shmfault.html

      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shmfault-${{ matrix.shard }}
          path: |
            shmfault.xml
            shmfault.html
