"""The columns and rows of TensorBoard's HParams table.

TensorBoard reads the columns from one arbitrary trial under `--logdir`, and its plots omit a row that lacks a visible
column. So every row has every setting, searched or not, and no metric tag names the run's metric.
"""

import math
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from graphtune.search_spaces.schema import Distribution, Params, Range
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric

SCORE_TAG = "best/val_score"
BEST_EPOCH_TAG = "best/epoch"
EPOCH_COUNT_TAG = "trial/epochs"
COMPLETED_TAG = "trial/completed"
LOG_PREFIX = "log10_"
UNUSED_CATEGORY = "unused"
UNUSED_DECADE_OFFSET = 2  # below the smallest value of an axis, because a follow-up trial may be one decade below it
VISIBLE_COLUMN_COUNT = 5  # TensorBoard's default


class HParamsTable:
    def __init__(self, parameter_space: ParameterSpace, run_name: str, metric: str) -> None:
        self.parameter_space = parameter_space
        # Capitalised, because TensorBoard sorts columns by name and these belong before the settings.
        self._run_values: Params = {"Run": run_name, "Metric": metric}
        # TensorBoard's axes are linear until the user changes each one, so these settings get a log10 column.
        self._unused_exponents = {
            name: math.floor(math.log10(min(_list_positive_values(distribution)))) - UNUSED_DECADE_OFFSET
            for name, distribution in parameter_space.distributions.items()
            if is_log_scale(distribution)
        }

    def build_experiment_summary(self) -> Any:
        """Declare the columns. TensorBoard shows those with `differs` first."""
        space = self.parameter_space
        visible_names = [
            LOG_PREFIX + name if name in self._unused_exponents else name for name in space.searched_distributions
        ]
        visible_names += list(self._run_values)[: max(0, VISIBLE_COLUMN_COUNT - len(visible_names))]
        row = self._build_row(space.grid_params[0])
        control_params = space.build_config(space.grid_params[0]).get_control_params()
        experiment = api_pb2.Experiment()
        for name, value in row.items():
            if name.startswith(LOG_PREFIX) and name not in visible_names:
                continue
            column = experiment.hparam_infos.add(name=name, differs=name in visible_names)
            column.type = api_pb2.DATA_TYPE_STRING if isinstance(value, str) else api_pb2.DATA_TYPE_FLOAT64
            if isinstance(value, str):
                categories = [value, control_params.get(name, value), *space.distributions.get(name, [])]
                column.domain_discrete.extend(sorted(set(map(str, categories))))
        for tag in (SCORE_TAG, BEST_EPOCH_TAG, EPOCH_COUNT_TAG, COMPLETED_TAG):
            experiment.metric_infos.add(name=api_pb2.MetricName(tag=tag))
        return _create_summary(metadata.EXPERIMENT_TAG, experiment=experiment)

    def build_start_summary(self, params: Params, group_name: str, start_time: float) -> Any:
        """TensorBoard averages the rows of one `group_name`. An empty name stands for the trial's directory."""
        start_info = plugin_data_pb2.SessionStartInfo(group_name=group_name, start_time_secs=start_time)
        for name, value in self._build_row(params).items():
            if isinstance(value, str):
                start_info.hparams[name].string_value = value
            else:
                start_info.hparams[name].number_value = value
        return _create_summary(metadata.SESSION_START_INFO_TAG, session_start_info=start_info)

    def _build_row(self, params: Params) -> Params:
        """A setting that the trial does not use is 0 or `UNUSED_CATEGORY`."""
        config = self.parameter_space.build_config(params)
        inactive_names, row = config.get_inactive_settings(), dict(self._run_values)
        for name, value in config.model_dump().items():
            if isinstance(value, bool) or not isinstance(value, int | float):
                row[name] = UNUSED_CATEGORY if name in inactive_names else str(value)
                continue
            row[name] = number = 0 if name in inactive_names else value
            if number > 0:
                row[LOG_PREFIX + name] = math.log10(number)
            elif name in self._unused_exponents:
                row[LOG_PREFIX + name] = self._unused_exponents[name]
        return row


def build_end_summary(is_failure: bool, end_time: float) -> Any:
    status = api_pb2.STATUS_FAILURE if is_failure else api_pb2.STATUS_SUCCESS
    end_info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=end_time)
    return _create_summary(metadata.SESSION_END_INFO_TAG, session_end_info=end_info)


def is_log_scale(distribution: Distribution) -> bool:
    """Whether `distribution` is a log range, or a list whose positive values span a factor of 10 or more."""
    if isinstance(distribution, Range):
        return distribution.log
    values = _list_positive_values(distribution) if is_numeric(distribution) else []
    return bool(values) and max(values) >= 10 * min(values)


def _list_positive_values(distribution: Distribution) -> list[float]:
    values = [distribution.low, distribution.high] if isinstance(distribution, Range) else distribution
    return [float(value) for value in values if float(value) > 0]


def _create_summary(tag: str, **content: Any) -> Any:
    summary_metadata = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
    return Summary(value=[Summary.Value(tag=tag, metadata=summary_metadata, tensor=metadata.NULL_TENSOR)])
