"""The one fit, from a labelled data set to a trained and calibrated model, for any task."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from cograph.config import Overrides, Recipe
from cograph.data import Observations
from cograph.data.checks import check_finite_result
from cograph.data.labeled import LabeledDataset
from cograph.data.points import expand_spans
from cograph.diagnostics.drift_profile import DriftReference
from cograph.errors import format_names, warn
from cograph.inference.memory import check_memory
from cograph.inference.model import FittedModel
from cograph.inference.options import InferenceOptions
from cograph.inference.predictor import Predictor
from cograph.model_selection.splitting import DataSplit
from cograph.model_selection.training_digest import TrainingDigest
from cograph.nn import Ensemble
from cograph.nn.builders import Network, get_members
from cograph.postprocessing.out_of_fold import OutOfFoldPredictions
from cograph.preprocessing import PreprocessedDataset, Preprocessor
from cograph.sampling.batch_source import BatchSource, get_query_spans
from cograph.sampling.context import average_by_row
from cograph.tasks.base import Task, ValidationResults
from cograph.tasks.self_supervised import SelfSupervisedTask
from cograph.training.continuation import Continuation, can_continue, has_same_targets
from cograph.training.history import History
from cograph.training.initializer import Initializer
from cograph.training.members import MemberTrainingPlan, plan_member
from cograph.training.planning import plan_job, plan_processes
from cograph.training.pretrained import PretrainedInitializer
from cograph.training.procedure import FitProcedure, FitSignature
from cograph.training.run import get_generator_lock, train_networks
from cograph.training.settings import RuntimeSettings, TrainingJob, TrainingResult
from cograph.training.sparsity import is_sparse, restrict_preset
from cograph.training.splicing import add_splicing
from cograph.training.time_limit import measure_seconds_per_point
from cograph.training.validation_split import SplitRequest, record_training_rows
from cograph.utils.devices import resolve_precision

MAX_INSPECTED_ROWS = 10_000  # for inputs that leak the target
MAX_UNSCALED_VARIATES = 1_000  # beyond it, the batches of a head for queries grow in proportion


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """What a fit is asked to do.

    Attributes:
        preset: The recipe before the task's overrides.
        overrides: The recipe settings that the user gave as estimator parameters.
        seed: The seed of the split, the initial weights and the batches.
        precision: The estimator's `precision`.
        schema: How the training tables were read.
        group_names: The names of the group columns, which must not become inputs.
        pretrained: The model whose encoders and scaling the fit begins with, and for the same task its heads.
        options: The graph's representation, and the check of units.
        parameters: The estimator's parameters that a resumed fit must repeat.
        procedure: The steps that differ for a checkpoint of an earlier format.
    """

    preset: Recipe
    overrides: Overrides = field(default_factory=dict)
    seed: int = 0
    precision: str = "auto"
    schema: dict[str, Any] = field(default_factory=dict)
    group_names: list[str] = field(default_factory=list)
    pretrained: FittedModel[Any] | None = None
    options: InferenceOptions = field(default_factory=InferenceOptions)
    parameters: dict[str, Any] = field(default_factory=dict)
    procedure: FitProcedure = field(default_factory=FitProcedure)


class FitResult(NamedTuple):
    """The model, its history, and the position, id and out-of-fold prediction of each validation label."""

    model: FittedModel[Any]
    history: History
    validation_rows: np.ndarray
    validation_ids: np.ndarray
    validation_predictions: np.ndarray | None


def fit_model(
    task: Task,
    dataset: LabeledDataset,
    config: FitConfig,
    runtime: RuntimeSettings,
    validation: LabeledDataset | None = None,
) -> FitResult:
    """Preprocess the data, train each ensemble member, and fit the post-processing.

    After Ctrl-C, the model has the members that had begun, and `history.interrupted` is set.

    Args:
        task: The unfitted task, which becomes part of the model.
        dataset: The training data.
        config: The recipe, the seed and any pretrained model.
        runtime: The devices, processes and any checkpoint.
        validation: The validation set. With None, the task splits `dataset`.
    """
    # `runtime.time_limit` enforces `max_time`. Other options need one process, and a score for each epoch.
    trainer_options = {name: value for name, value in runtime.trainer_options.items() if name != "max_time"}
    runtime = replace(runtime, trainer_options=trainer_options)
    task = config.procedure.adapt_task(task)
    initializer = _create_initializer(task, dataset, config)
    task = initializer.select_task(task)
    contexts = task.select_contexts(dataset)
    recipe = _resolve_recipe(task, contexts.data, config, initializer)
    pretrained = initializer if isinstance(initializer, PretrainedInitializer) else None
    split_request = SplitRequest(task, dataset, contexts, validation, recipe, config.seed, pretrained)
    split = config.procedure.create_split(split_request)

    training_inputs, validation_inputs = _preprocess(
        task, contexts, split, recipe, config, runtime, initializer
    )
    preprocessor = training_inputs.preprocessor
    initializer.fit_target_spec(task, training_inputs, split.training)
    training_source = task.create_training_source(training_inputs, split.training)
    validation_source = task.create_training_source(validation_inputs, split.validation)

    members = get_members(_create_network(task, recipe, preprocessor, config.seed))
    initializer.load_weights(members, recipe, preprocessor)
    strata = task.get_strata(split.training)
    folds = split.member_folds or [None] * len(members)
    plans = [
        plan_member(task, member_recipe, strata, training_source, validation_source, fold)
        for member_recipe, fold in zip(recipe.member_recipes, folds, strict=True)
    ]
    plans = add_splicing(plans, task, split.training, preprocessor)
    if config.procedure.scales_batches:
        plans = [_scale_batches(plan, task, len(preprocessor.variates)) for plan in plans]
    if runtime.checkpoint:
        signature = FitSignature(
            task_name=task.name,
            parameters=config.parameters,
            recipe=recipe,
            seed=config.seed,
            precision=config.precision,
            split=split,
            labels=task.get_label_arrays([split.training, split.validation]),
            training_inputs=training_inputs,
            validation_inputs=validation_inputs,
            pretrained_weights=initializer.get_weight_arrays(),
        )
        fingerprint = config.procedure.compute_fingerprint(signature)
        runtime = replace(runtime, checkpoint=runtime.checkpoint.with_fingerprint(fingerprint))

    member_seeds = np.random.SeedSequence(config.seed).generate_state(len(plans)).tolist()
    jobs = [
        plan_job(
            member,
            plan,
            validation_source,
            config.options.build_time_graph(recipe.graph, preprocessor.time_scaler.time_scale),
            seed=seed,
            precision=resolve_precision(
                config.precision, runtime.device, plan.recipe.encoder.hidden_channels
            ),
            adapt_batch_size="batch_size" not in config.overrides,
            validate_each_epoch=validation is not None or bool(runtime.trainer_options),
        )
        for member, plan, seed in zip(members, plans, member_seeds, strict=True)
    ]
    jobs = [initializer.adapt_job(job, config.overrides) for job in jobs]
    digests = record_training_rows(split_request, split, list(map(str, preprocessor.variate_names)))
    runtime = plan_processes(jobs, plans, runtime)
    results = train_networks(jobs, _reserve_time(runtime, jobs, task, validation_source))

    model = _assemble_model(task, recipe, preprocessor, config, results, digests)
    model = replace(model, drift_reference=DriftReference.fit(preprocessor, dataset.data, dataset.groups))
    sources = training_source, validation_source
    return _fit_postprocessor(model, config.options, split, sources, plans, results, initializer)


def _create_initializer(task: Task, dataset: LabeledDataset, config: FitConfig) -> Initializer:
    source = config.pretrained
    if source is None:
        return Initializer()
    if config.procedure.continues_same_task and has_same_targets(source, task):
        inputs = task.get_network_inputs(task.select_contexts(dataset))
        if can_continue(source, task, inputs, config.parameters.get("window")):
            return Continuation(source, inputs)
    return PretrainedInitializer(source)


def _resolve_recipe(task: Task, data: Observations, config: FitConfig, initializer: Initializer) -> Recipe:
    """Return the task's recipe, in its form for dense or for sparse data if `data` is either."""
    source_recipe = initializer.get_source_recipe()
    preset = restrict_preset(config.preset, data, source_recipe)
    preset = task.adapt_preset(preset, config.overrides, data)
    recipe = task.resolve_recipe(preset, config.overrides, is_sparse=False)
    sparse_recipe = task.resolve_recipe(preset, config.overrides, is_sparse=True)
    # The sparse recipe depends on its scaling, which a pretrained model would replace.
    keeps_scaling = source_recipe is None or source_recipe.preprocessing == sparse_recipe.preprocessing
    if sparse_recipe != recipe and keeps_scaling and is_sparse(data):
        recipe = sparse_recipe
    return initializer.adapt_recipe(recipe, config.overrides)


def _scale_batches(plan: MemberTrainingPlan, task: Task, num_variates: int) -> MemberTrainingPlan:
    """Return `plan` with batches that hold as many queries as they would with `MAX_UNSCALED_VARIATES`.

    Both a query's cost in points and the optimiser's cost for one step grow with the number of variates.
    With a fixed `batch_points`, the number of steps would grow too, and their total cost quadratically.
    """
    has_queries = plan.recipe.head.readout == "queries" or isinstance(task, SelfSupervisedTask)
    if not has_queries or num_variates <= MAX_UNSCALED_VARIATES:
        return plan
    batch_points = plan.recipe.training.batch_points * num_variates // MAX_UNSCALED_VARIATES
    return plan._replace(recipe=plan.recipe.replace(batch_points=batch_points))


def _preprocess(
    task: Task,
    dataset: LabeledDataset,
    split: DataSplit,
    recipe: Recipe,
    config: FitConfig,
    runtime: RuntimeSettings,
    initializer: Initializer,
) -> tuple[PreprocessedDataset, PreprocessedDataset]:
    """Fit the preprocessor on the training set, check all the data, and return both sets' inputs."""
    training_data = task.get_network_inputs(split.training)
    validation_data = task.get_network_inputs(split.validation)
    for data, training in ((training_data, True), (validation_data, False)):
        check_memory(
            data,
            recipe,
            runtime.device,
            has_explicit_edges=config.options.has_explicit_edges,
            training=training,
            window_size=task.get_max_window_size(data),
        )

    fit_preprocessor = partial(_fit_preprocessor, training_data, recipe, config, task.get_target_names())
    preprocessor = initializer.create_preprocessor(
        fit_preprocessor, training_data, config.options.check_units
    )
    config.procedure.adapt_preprocessor(preprocessor)

    training_inputs = task.preprocess(preprocessor, training_data)
    validation_inputs = task.preprocess(preprocessor, validation_data)
    if split.validation.data.storage is not dataset.data.storage:  # the user passed other data
        task.check_new_data(validation_inputs, config.options.check_units)
    validation_inputs.check_finite()
    inspected_rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:MAX_INSPECTED_ROWS])
    inspected = dataset[inspected_rows]
    task.inspect_dataset(preprocessor.transform(inspected.data), inspected)
    return training_inputs, validation_inputs


def _fit_preprocessor(
    data: Observations, recipe: Recipe, config: FitConfig, target_names: list[Any]
) -> Preprocessor:
    """Fit on `data`, without the inputs that have the name of a target or a group column."""
    reserved_names = {str(name).casefold() for name in [*target_names, *config.group_names]}
    excluded_names = reserved_names - {str(name).casefold() for name in config.schema.get("keep") or []}
    preprocessor = Preprocessor.fit(data, recipe.preprocessing.scaling, excluded_names)
    static_columns = [] if data.static is None else data.static.columns
    excluded_columns = [name for name in static_columns if str(name).casefold() in excluded_names]
    excluded_inputs = [*preprocessor.excluded_variates, *excluded_columns]
    if excluded_inputs:
        warn(
            f"Left out the inputs {format_names(excluded_inputs)}, which have the name of the target or the "
            "groups. To keep one, pass --keep NAME, or keep=[NAME] to cograph.read, or rename it or y."
        )
    return preprocessor


def _create_network(task: Task, recipe: Recipe, preprocessor: Preprocessor, seed: int) -> Network:
    """Return a seeded, untrained network, and leave torch's global generator unchanged."""
    with get_generator_lock(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return task.create_network(recipe, preprocessor).float()


def _reserve_time(
    runtime: RuntimeSettings, jobs: list[TrainingJob], task: Task, validation_source: BatchSource
) -> RuntimeSettings:
    """Return `runtime` with a time limit that leaves time for the network's passes after training."""
    if runtime.time_limit is None:
        return runtime
    job = jobs[0]
    loader = job.validation_loader
    seconds_per_point = measure_seconds_per_point(job.network, loader, runtime.local_device)
    validation_points = (1 + job.validates_every_epoch) * int(loader.sampler.sizes.sum())
    time_limit = runtime.time_limit.reserve_time(
        network_count=len(jobs),
        process_count=1 + runtime.num_workers,
        validation_seconds=seconds_per_point * validation_points,
        calibration_seconds=seconds_per_point * task.estimate_postprocessing_points(validation_source),
    )
    return replace(runtime, time_limit=time_limit)


def _assemble_model(
    task: Task,
    recipe: Recipe,
    preprocessor: Preprocessor,
    config: FitConfig,
    results: dict[int, TrainingResult],
    digests: list[TrainingDigest],
) -> FittedModel[Any]:
    """Return a model of the members in `results`, which after Ctrl-C may be fewer than the recipe's."""
    ensemble = recipe.ensemble
    if len(results) < ensemble.networks:
        overrides = [ensemble.get_overrides(index) for index in results] if ensemble.member_overrides else []
        recipe = recipe.replace(networks=len(results), member_overrides=overrides)
    network = _create_network(task, recipe, preprocessor, config.seed)
    for member, result in zip(get_members(network), results.values(), strict=True):
        member.load_state_dict(result.weights)
    schema = preprocessor.static_encoder.add_schema(config.schema)
    digests = [digest.select_members(list(results)) for digest in digests]
    return FittedModel(recipe, schema, preprocessor, task, network.eval(), digests)


def _fit_postprocessor(
    model: FittedModel[Any],
    options: InferenceOptions,
    split: DataSplit,
    sources: tuple[BatchSource, BatchSource],
    plans: list[MemberTrainingPlan],
    results: dict[int, TrainingResult],
    initializer: Initializer,
) -> FitResult:
    """Fit the member weights and the task's post-processing. `sources` has one for each set."""
    dataset = split.validation
    training_source, source = sources
    task: Task = model.task
    start, stop = get_query_spans(source)
    member_rows = []
    for index, result in results.items():
        examples = plans[index].validation_indices
        rows = expand_spans(start[examples], stop[examples])
        check_finite_result(result.validation_output.outputs.numpy(), dataset.data, rows)
        member_rows.append(rows)
    out_of_fold = OutOfFoldPredictions(
        member_rows,
        member_outputs=[result.validation_output for result in results.values()],
        oversampling=[plans[index].oversampling for index in results],
        member_weights=np.ones(len(results)) / len(results),
    )
    if isinstance(model.network, Ensemble):
        member_weights = initializer.get_member_weights(len(results))
        if member_weights is None:
            member_weights = task.fit_member_weights(out_of_fold, model.recipe, dataset.groups)
        out_of_fold = replace(out_of_fold, member_weights=member_weights)
        model.network.member_weights.copy_(torch.from_numpy(member_weights))
    predictor = Predictor(model, options)
    predictions = task.fit_postprocessor(
        ValidationResults(dataset, source, out_of_fold, predictor.run_network)
    )

    validated = dataset[out_of_fold.rows]
    label_index, first_rows, inverse_index = np.unique(
        validated.label_index, return_index=True, return_inverse=True
    )
    if initializer.transfer_postprocessor(predictor, validated, split.training, training_source):
        predictions = average_by_row(
            model.task.decode_outputs(out_of_fold.pool_outputs().outputs), inverse_index
        )
    history = History.from_networks([result.history for result in results.values()])
    return FitResult(model, history, label_index, validated.data.ids[first_rows], predictions)
