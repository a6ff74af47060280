site_name: simstudy
site_description: Monte Carlo studies of power and misspecification for mixed models
strict: true
use_directory_urls: false # so that the built site opens from disk
theme:
  name: readthedocs
  highlightjs: false # it would come from a CDN
extra_css: [manual.css]
hooks: [scripts/mkdocs_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tutorials:
      - first-study.md
      - A location-scale model: tutorial.md
      - Planning a sample size: planning.md
      - Your own methods: own-methods.md
  - Reference:
      - conditions.md
      - formulas.md
      - models.md
      - truths.md
      - Other outcomes: generalized.md
      - bayesian.md
      - fitting.md
      - data-files.md
      - The report: report.md
      - The results folder: results.md
      - hpc.md
      - commands.md
      - coming-from.md
  - Studies:
      - Location-scale models: findings.md
      - Linear and generalized models: studies.md
  - Methods:
      - methods/location-scale.md
      - methods/linear-mixed.md
      - methods/generalized.md
      - methods/inference.md
      - methods/measures.md
  - The project:
      - validation.md
      - speed.md
      - architecture.md
