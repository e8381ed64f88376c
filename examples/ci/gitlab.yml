# Add to .gitlab-ci.yml. The CI/CD variable ULPWATCH_GIT_URL says where you keep ulpwatch.
accuracy:
  image: python:3.11
  variables:
    ULPWATCH_CACHE: $CI_PROJECT_DIR/.cache/ulpwatch
    # Runners differ in their vector instructions. Set the same for `ulpwatch gate --update`.
    ATEN_CPU_CAPABILITY: avx2
    ONEDNN_MAX_CPU_ISA: AVX2
    MKL_ENABLE_INSTRUCTIONS: AVX2
  cache:
    paths: [.cache/ulpwatch]
  before_script:
    - pip install "git+$ULPWATCH_GIT_URL"
  script:
    - ulpwatch gate --junit ulpwatch-report/junit.xml --html ulpwatch-report/report.html
  artifacts:
    when: always
    paths: [ulpwatch-report]
    reports:
      junit: ulpwatch-report/junit.xml
