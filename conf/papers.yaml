# Each row's name in print. Their order also gives them their colours.
names:
  seqft: Seq FT
  si: SI
  ewc: EWC
  asal: ASAL
  ridge: Ridge
  lwf: LwF
  mer: MER
  derpp: DER++
  topic: TOPIC
  ncfscil: NC-FSCIL
  slca: SLCA
  magr: MAGR
  magr++: MAGR++
  feature-replay: Feature replay
  sector-ridge: Sector ridge
  jt: Joint training
  niqe: NIQE
  hgcn: HGCN
  erp-vqa: ERP-VQA
  wen: Wen et al.
  vsfa: VSFA
  li: Li et al.
  mc360iqa: MC360IQA
  rl-scaniqa: RL-ScanIQA
  random: Random
  equator: Equator
  entropy: Entropy
  all-viewports: All viewports
  glance: Glance
  glance-policy: Glance (policy)
  assessor360: Assessor360
  formula: Formula
  base: Base model
  pixel-blind: Pixel-blind

# The trunk of each published model. A row of that name on any other is marked as adapted.
# `trunk` is a regular expression for the encoder's name; the other keys are `encoder.*` settings.
models:
  - rows: [asal, wen, seqft, si, ewc, lwf, mer, derpp, topic, ncfscil, slca, magr, magr++, jt]
    model: a fine-tuned pseudocylindrical ResNet-18, pooled at its last stage
    trunk: resnet18(\..*)?
    encoder: {frozen: false, pseudocylindrical: true, pooling: last, depth: 4}
  - rows: [erp-vqa]
    model: a fine-tuned ResNet-18, pooled at its last stage
    trunk: resnet18(\..*)?
    encoder: {frozen: false, pseudocylindrical: false, pooling: last, depth: 4}
  - rows: [vsfa]
    model: a frozen ResNet-50, pooled at its last stage
    trunk: resnet50(\..*)?
    encoder: {frozen: true, pooling: last-moments, depth: 4}
  - rows: [mc360iqa]
    model: a fine-tuned ResNet-34
    trunk: resnet34(\..*)?
    encoder: {frozen: false, depth: 4}
  - rows: [rl-scaniqa]
    model: a frozen DINOv2, with its class token
    trunk: .*dinov2.*
    encoder: {frozen: true, pooling: last, depth: 4}
