site_name: econbayes
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
nav:
  - index.md
  - Guides: [start.md, economists.md, study.md, maxdiff.md, inertia.md, course.md, bayesm.md, apollo.md]
  - Data: [data.md, files.md, formulas.md, surveys.md, designs.md]
  - Models: [models.md, priors.md, regressions.md, discrete.md, instruments.md, panels.md, robust.md, mixtures.md, own-likelihood.md, toolkit.md]
  - Models of choices: [choice-models.md, constraints.md, mixed-logits.md, latent-classes.md, nested-logit.md, endogenous-prices.md, loyalty.md]
  - Fits: [fitting.md, large-panels.md, saved-fits.md, command-line.md]
  - Results: [estimates.md, prediction.md, effects.md, comparing.md, conjoint.md, markets.md, optimizing.md, tables.md, plots.md, reports.md]
  - The project: [calibration.md, performance.md, architecture.md, reference.md]
