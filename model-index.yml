# Results are those of the shipped files, in percent; docs/results.md has the commands. `Weights` is
# a name that every command takes for a checkpoint.
Collections:
  - Name: OA-CBM
    License: Apache-2.0 AND LicenseRef-OACBM-NonCommercial
    Metadata:
      Training Data:
        - CUB-200-2011
        - ADE20K-Part-234
    Paper: &paper
      Title: >-
        Rounded or Streamlined Head? Bridging Concept Bottleneck Models and Attribute-Described
        Object Parts
      URL: https://openaccess.thecvf.com/content/CVPR2026/html/Liu_Rounded_or_Streamlined_Head_Bridging_Concept_Bottleneck_Models_and_Attribute-Described_CVPR_2026_paper.html
    README: README.md
    Frameworks:
      - PyTorch
Models:
  - Name: cub200
    In Collection: OA-CBM
    Results:
      - Task: Image Classification
        Dataset: cub200  # 2,841 photos, half of the official `test` split
        Metrics:
          Top 1 Accuracy: 81.9
          Pointing: 97.7
    Config: configs/oacbm_cub200.py
    Metadata:
      Training Data: CUB-200-2011
      Architecture:
        - OA-CBM
        - SigLIP2-B/16
        - DINOv2-B
      Training Resources: 2 CPU cores
    Weights: oacbm_mm::cub200
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
  - Name: cub200_small
    In Collection: OA-CBM
    Results:
      - Task: Image Classification
        Dataset: cub200
        Metrics:
          Top 1 Accuracy: 78.5
          Pointing: 97.5
    Config: configs/oacbm_cub200_small.py
    Metadata:
      Training Data: CUB-200-2011
      Architecture:
        - OA-CBM
        - DINOv2-S
      Training Resources: 1 CPU core
    Weights: oacbm_mm::cub200_small
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
  - Name: cub50
    In Collection: OA-CBM
    Results:
      - Task: Image Classification
        Dataset: cub50  # 703 `test` photos of species 1 to 50
        Metrics:
          Top 1 Accuracy: 86.6
          Pointing: 97.6
    Config: configs/oacbm_cub.py
    Metadata:
      Training Data: CUB-200-2011
      Architecture:
        - OA-CBM
        - SigLIP2-B/16
        - DINOv2-B
      Training Resources: 2 CPU cores
      Memory (GB): 2.6
    Weights: oacbm_mm::cub50
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
  - Name: cub50_small
    In Collection: OA-CBM
    Results:
      - Task: Image Classification
        Dataset: cub50
        Metrics:
          Top 1 Accuracy: 85.1
          Pointing: 97.0
    Config: configs/oacbm_cub_small.py
    Metadata:
      Training Data: CUB-200-2011
      Architecture:
        - OA-CBM
        - DINOv2-S
      Training Resources: 1 CPU core
    Weights: oacbm_mm::cub50_small
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
  - Name: adeparts
    In Collection: OA-CBM
    Results:
      - Task: Open Concept Grounding
        Dataset: ade-parts  # 471 `val` crops of one object each
        Metrics:
          pred_all/hIoU: 24.8
          pred_obj/hIoU: 41.8
          oracle_all/hIoU: 33.0
          oracle_obj/hIoU: 72.7
          object/IoU: 77.0
    Config: configs/oacbm_adeparts.py
    Metadata:
      Training Data: ADE20K-Part-234
      Architecture:
        - OA-CBM
        - SigLIP2-B/16
        - DINOv2-B with registers
      Training Resources: 1 CPU core
    Weights: oacbm_mm::adeparts
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
  - Name: adeparts_paper
    In Collection: OA-CBM
    Results:
      - Task: Open Concept Grounding
        Dataset: ade-parts
        Metrics:
          pred_all/hIoU: 19.8
          pred_obj/hIoU: 33.0
          oracle_all/hIoU: 26.4
          oracle_obj/hIoU: 66.4
          object/IoU: 72.9
    Config: configs/oacbm_adeparts_paper.py
    Metadata:
      Training Data: ADE20K-Part-234
      Architecture:
        - OA-CBM
        - SigLIP2-B/16
        - DINOv2-B with registers
        - SmolLM2-360M
      Training Resources: 1 CPU core
    Weights: oacbm_mm::adeparts_paper
    License: LicenseRef-OACBM-NonCommercial
    README: docs/models.md
    Paper: *paper
    Framework: PyTorch
