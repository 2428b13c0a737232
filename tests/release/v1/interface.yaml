# What release 0.1.0 offered: its functions and classes, its flags, and every config key.
names: {attncap: Captioner score, attncap.captioner: Caption Captioner, attncap.cli: Commands main, attncap.cli.caption: command,
  attncap.cli.inspect: command, attncap.cli.options: caption_options, attncap.cli.run: RunCommand command,
  attncap.cli.score: command, attncap.config: '', attncap.config.base: Settings, attncap.config.checking: checked
    merge suggest, attncap.config.data: CaptionOptions DatasetSettings Location SceneSettings SourceSettings
    SplitSettings locate resolve_source, attncap.config.digest: code_digest, attncap.config.experiment: ComputeSettings
    Config Experiment Preset load_experiment, attncap.config.features: GridSettings RegionSettings SaliencySettings
    describe trained_on_coco, attncap.config.files: read_config workflow_folder, attncap.config.models: AdaptiveSettings
    DecoderSettings HardAttentionSettings LstmSettings Shape ShowAttendTellSettings TransformerSettings
    UpDownSettings, attncap.config.report: AblationSettings ClaimSettings PairSettings ReportSettings,
  attncap.config.training: DecodingSettings Recipe TrainingSettings VocabularySettings, attncap.config.variants: Defaults
    Ensemble Entry Layer Resolver Sections Trained, attncap.data: '', attncap.data.archives: unpack, attncap.data.attention: Attention
    load_attention save_attention, attncap.data.captions: CaptionFile CaptionedImage Prediction read_captions
    read_predictions, attncap.data.captions.cells: Line split_lines, attncap.data.captions.columns: Columns
    choose_columns mostly_image_names mostly_prose names_caption names_image plain split_named, attncap.data.captions.documents: is_json
    read_document, attncap.data.captions.flickr: is_token_file read_token_file, attncap.data.captions.layout: column_names
    find_header find_separator is_key, attncap.data.captions.rows: ReadError Reading Row caption_texts
    first_of identifier is_image_name option some, attncap.data.captions.tables: read_table, attncap.data.dataset: Dataset
    Example, attncap.data.download: bytes_fetched fetch require_space, attncap.data.image_files: ImageFile
    find_images, attncap.data.images: check_image load_image, attncap.data.scenes: Shape load_truth relations
    write_scenes, attncap.data.splits: assign_splits, attncap.data.text: decode_file read_text, attncap.data.tokens: spaced_tokens
    tokenise, attncap.data.vocabulary: Vocabulary, attncap.decoding: caption_images images_at_once in_batches
    to_device trace_attention, attncap.errors: AttncapError ConfigError InputError MissingDependencyError
    TrainingError, attncap.features: '', attncap.features.backbones: brief load_backbone load_transformers
    patch_grid position_options, attncap.features.batching: Extractor Prepared, attncap.features.extractors: build_extractor,
  attncap.features.faster_rcnn: FasterRcnnRegions best_boxes detector_files, attncap.features.grids: GridExtractor
    cells to_pixels, attncap.features.imported: read_tsv, attncap.features.maps: map_features read_maps,
  attncap.features.matching: ImageNames require_all, attncap.features.network: Inputs Network freeze,
  attncap.features.regions: DetrRegions FixedBoxes pool_boxes, attncap.features.saliency: DinoSaliency,
  attncap.features.store: FeatureStore ImageFeatures write_shard, attncap.features.weights: check_timm_name
    fetch_networks local_file timm_files transformers_folder, attncap.files: atomic_path check_format
    read_json write_json write_text, attncap.metrics: '', attncap.metrics.bootstrap: Difference Interval
    holm intervals paired_test, attncap.metrics.evaluation: Evaluation evaluate signature, attncap.metrics.fast: FastScorer
    derangements, attncap.metrics.java: JavaError find_java require_java run_jar, attncap.metrics.matching: ImageMatcher,
  attncap.metrics.meteor: meteor, attncap.metrics.ngrams: NgramIndex flatten, attncap.metrics.official: official_scores
    official_tokens, attncap.metrics.record: ScoreRecord, attncap.metrics.reward: CiderReward, attncap.metrics.scoring: score
    score_systems summary, attncap.metrics.statistics: ImageStatistics Scores, attncap.model_file: Header
    Member ModelFile, attncap.models: Decoder Features Output Shape build_model, attncap.models.adaptive: Adaptive,
  attncap.models.arnet: ARNet, attncap.models.decoder: Decoder Features Output, attncap.models.hard_attention: HardAttention,
  attncap.models.inputs: FeatureSource as_features, attncap.models.layers: AdditiveAttention FeatureInput
    mean_of_slots padding real_values zero_state, attncap.models.loading: load_decoders, attncap.models.machinery: Groups
    Linear Tensors Tokens additive_scores fixed_weights lstm plain_paths scan sum_by_offset token_losses
    weighted_sum, attncap.models.machinery.kernels: additive_scores lstm token_losses weighted_sum, attncap.models.machinery.linear: Linear
    fixed_weights, attncap.models.machinery.offsets: sum_by_offset, attncap.models.machinery.packing: Groups
    Tokens scan, attncap.models.machinery.switch: is_plain plain_paths, attncap.models.show_attend_tell: ShowAttendTell,
  attncap.models.spatial_cross_attention: SpatialTerm, attncap.models.transformer: DecoderLayer EncoderLayer
    Layer Transformer attend, attncap.models.updown: Sentinel UpDown, attncap.progress: progress, attncap.report: '',
  attncap.report.ablation: ablation mark_best pairs verdicts, attncap.report.claim_plots: plot_claims,
  attncap.report.claim_tables: claim_results, attncap.report.claims: judge load_captions load_claims measure
    measure_grounding measure_relations measure_sentinel, attncap.report.comparison: comparison interval_table
    scale_note score_cell signature_notes, attncap.report.estimates: Mean estimate proportion, attncap.report.figures: bar
    figure legend mark name_rows, attncap.report.gallery: Exhibit choose_exhibits, attncap.report.outputs: by_variant
    claim_plot_files claim_table_files picture_files plot_files table_files, attncap.report.page: render_page,
  attncap.report.pictures: draw_attention draw_sheet draw_variant heat_levels overlay, attncap.report.plots: plot_scores,
  attncap.report.study: Contrast Study Variant, attncap.report.table: Cell Result Table count_cell fixed
    interval_cell one_line points points_cell to_csv to_latex to_markdown, attncap.runtime: autocast choose_device
    claim_gpus compute_dtype describe has_bfloat16 job_device keep_freed_memory visible_gpus, attncap.search: Hypothesis
    beam_search sample, attncap.seeding: derive_seed, attncap.stages: '', attncap.stages.data: download
    prepare, attncap.stages.decode: decode, attncap.stages.features: extract fetch, attncap.stages.package: package,
  attncap.stages.report: claims html measure_claims pictures plots tables, attncap.stages.scenes: generate,
  attncap.stages.score: score, attncap.stages.train: train, attncap.training: '', attncap.training.batches: Batch
    Captions TrainingSet epoch_order load_batches, attncap.training.checkpoint: Progress checkpoint_path
    remove_checkpoint resume save_checkpoint, attncap.training.loop: Job Trainer, attncap.training.objectives: CrossEntropy
    Objective SelfCritical training_reward, attncap.training.optimisation: Updater learning_rate make_optimiser,
  attncap.training.team: Team join_team launch under_torchrun, attncap.training.validation: Validation}
flags: {run: --images --captions --variants --name --configfile --format --encoding --separator --image-column
    --caption-column --split-column, inspect: --images --format --encoding --separator --image-column
    --caption-column --split-column --json, caption: --beam --n-best --attention --device --json, score: --references
    --predictions --fast --json --predictions-option --format --encoding --separator --image-column --caption-column
    --split-column}
config:
  features:
    grid: {kind: grid, source: timm, network: resnet18.a1_in1k, weights: null, image_size: 128, pool_to: null,
      precision: auto}
    regions:
      kind: regions
      source: fixed_boxes
      count: 36
      backbone: grid
      detector: null
      detector_size: null
      weights: null
      files: []
      match_by: auto
      trained_on_coco: null
      precision: auto
    saliency: {kind: saliency, source: dino, network: facebook/dinov2-small, image_size: 112, folder: null,
      match_by: auto, precision: auto}
    hub: {kind: grid, source: transformers, network: facebook/dinov2-small, weights: null, image_size: 224,
      pool_to: null, precision: auto}
    detr:
      kind: regions
      source: detr
      count: 36
      backbone: grid
      detector: null
      detector_size: null
      weights: null
      files: []
      match_by: auto
      trained_on_coco: null
      precision: auto
    zoo:
      kind: regions
      source: detectron2
      count: 36
      backbone: null
      detector: null
      detector_size: null
      weights: null
      files: []
      match_by: auto
      trained_on_coco: null
      precision: auto
    tsv:
      kind: regions
      source: imported
      count: 36
      backbone: null
      detector: null
      detector_size: null
      weights: null
      files: [a.tsv]
      match_by: auto
      trained_on_coco: null
      precision: auto
    maps: {kind: saliency, source: folder, network: facebook/dinov2-small, image_size: 224, folder: maps,
      match_by: auto, precision: auto}
  defaults:
    model: {}
    vocabulary: {}
    training: {}
    decoding: {}
    self_critical: {}
  variants:
    every_key_of_hard:
      model:
        family: show_attend_tell
        hidden_size: 128
        dropout: 0.1
        input_dropout: 0.0
        normalise_features: true
        word_size: 128
        attention_size: 64
        attention: hard
        project_to: 128
        doubly_stochastic: 0.0
        hard: {reinforce_weight: 0.1, entropy_weight: 0.002, expectation_share: 0.5, reward: mean, decode: expectation}
      vocabulary: {min_count: auto, size: null}
      training:
        objective: cross_entropy
        label_smoothing: 0.0
        samples: 5
        max_length: 30
        epochs: 6
        min_steps: 0
        batch_images: 10
        optimiser: adamw
        learning_rate: 0.004
        weight_decay: 0.01
        clip_norm: 10.0
        schedule: one_cycle
        warmup_share: 0.15
        warmup_steps: 20000
        plateau_epochs: 5
        plateau_factor: 0.75
        stop_after: null
        select_by: CIDEr
        validation: {beam: 1, max_length: 20, length_normalisation: 0.0}
        precision: auto
        processes: 1
      decoding: {beam: 3, max_length: 20, length_normalisation: 0.0}
      features: grid
      saliency: saliency
      seeds: [1]
    every_key_of_adaptive:
      model: {family: adaptive, hidden_size: 128, dropout: 0.1, input_dropout: 0.0, normalise_features: true,
        word_size: 128, attention_size: 64, sentinel: true, sentinel_handicap: 3.0}
      vocabulary: {min_count: auto, size: null}
      training:
        objective: cross_entropy
        label_smoothing: 0.0
        samples: 5
        max_length: 30
        epochs: 6
        min_steps: 0
        batch_images: 10
        optimiser: adamw
        learning_rate: 0.004
        weight_decay: 0.01
        clip_norm: 10.0
        schedule: one_cycle
        warmup_share: 0.15
        warmup_steps: 20000
        plateau_epochs: 5
        plateau_factor: 0.75
        stop_after: null
        select_by: CIDEr
        validation: {beam: 1, max_length: 20, length_normalisation: 0.0}
        precision: auto
        processes: 1
      decoding: {beam: 3, max_length: 20, length_normalisation: 0.0}
      features: grid
      saliency: saliency
      seeds: [1]
    every_key_of_updown:
      model: {family: updown, hidden_size: 128, dropout: 0.1, input_dropout: 0.0, normalise_features: true,
        word_size: 128, attention_size: 64, project_to: 128, one_layer: false, sentinel: false, saliency: false,
        arnet: none, arnet_weight: 0.005}
      vocabulary: {min_count: auto, size: null}
      training:
        objective: cross_entropy
        label_smoothing: 0.0
        samples: 5
        max_length: 30
        epochs: 6
        min_steps: 0
        batch_images: 10
        optimiser: adamw
        learning_rate: 0.004
        weight_decay: 0.01
        clip_norm: 10.0
        schedule: one_cycle
        warmup_share: 0.15
        warmup_steps: 20000
        plateau_epochs: 5
        plateau_factor: 0.75
        stop_after: null
        select_by: CIDEr
        validation: {beam: 1, max_length: 20, length_normalisation: 0.0}
        precision: auto
        processes: 1
      decoding: {beam: 3, max_length: 20, length_normalisation: 0.0}
      features: regions
      saliency: saliency
      seeds: [1]
    every_key_of_transformer:
      model: {family: transformer, hidden_size: 128, dropout: 0.1, input_dropout: 0.0, normalise_features: true,
        encoder_layers: 1, decoder_layers: 2, heads: 4, inner_size: 256, spatial_cross_attention: false}
      vocabulary: {min_count: auto, size: null}
      training:
        objective: cross_entropy
        label_smoothing: 0.0
        samples: 5
        max_length: 30
        epochs: 6
        min_steps: 0
        batch_images: 10
        optimiser: adamw
        learning_rate: 0.002
        weight_decay: 0.01
        clip_norm: 10.0
        schedule: one_cycle
        warmup_share: 0.15
        warmup_steps: 20000
        plateau_epochs: 5
        plateau_factor: 0.75
        stop_after: null
        select_by: CIDEr
        validation: {beam: 1, max_length: 20, length_normalisation: 0.0}
        precision: auto
        processes: 1
      decoding: {beam: 3, max_length: 20, length_normalisation: 0.0}
      features: grid
      saliency: saliency
      seeds: [1]
  compute: {device: auto, jobs_per_gpu: 1, threads: null, extraction_threads: 8, shards: 1, memory_gb: 4.0,
    training_hours: 4.0, checkpoint_minutes: 2.0}
  experiment: null
  preset: auto
  work_dir: work
  results_dir: results
  dataset:
    format: null
    encoding: null
    separator: null
    image_column: null
    caption_column: null
    split_column: null
    name: scenes
    folder: null
    images: null
    captions: null
    skip_bad_images: false
    image_check: auto
    splits: {val: 0.1, test: 0.1, at_most: 5000, seed: 0}
    scenes: {train: 1500, val: 100, test: 200, image_size: 128, seed: 0}
  sources:
    karpathy: {url: 'https://example.org/a.zip', bytes: 1, sha256: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa,
      md5: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
  run: [no_attention, soft, hard, spatial, adaptive, updown, updown_arnet, updown_sentinel, updown_one_layer,
    updown_arnet_sentinel, updown_saliency, updown_scst, transformer, transformer_sca]
  seeds: [1]
  evaluate_on: test
  scorer: auto
  report:
    ablation:
      baseline: updown
      rows: [updown_arnet, updown_sentinel, updown_one_layer, updown_arnet_sentinel, updown_saliency]
    pairs:
    - {variant: soft, against: no_attention}
    - {variant: hard, against: soft}
    - {variant: adaptive, against: spatial}
    - {variant: updown_scst, against: updown}
    - {variant: transformer_sca, against: transformer}
    claims:
      words: 30
      min_count: 5
      layout: {variant: transformer_sca, against: transformer}
    resamples: 2000
    pictures: 3
    gallery: 12
    notes: []
  tables_only: false
