import numpy as np
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

POINT = np.dtype([("step", "<i4"), ("value", "<f8")])


def fill_in(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Finds the last point of each stored curve, passing over the steps that a later attempt went back before."""
    Tag, Chunk, Attempt = apps.get_model("metrics.Tag"), apps.get_model("metrics.Chunk"), apps.get_model("runs.Attempt")
    for run_id in Tag.objects.values_list("run", flat=True).distinct():
        # By attempt, its number and the step from which later attempts take its place.
        attempts = {}
        limit = np.inf
        for attempt in Attempt.objects.filter(run=run_id).order_by("-number"):
            attempts[attempt.pk] = attempt.number, limit
            limit = limit if attempt.first_step is None else min(limit, attempt.first_step)
        latest: dict[int, tuple[int, int, int, float]] = {}
        chunks = Chunk.objects.filter(tag__run=run_id).values_list("pk", "tag", "attempt", "points")
        for chunk_id, tag_id, attempt_id, stored in chunks.iterator():
            number, limit = attempts[attempt_id]
            points = np.frombuffer(stored, POINT)
            points = points[points["step"] < limit][::-1]
            if len(points):
                step, value = points[points["step"].argmax()].item()
                found = (step, number, chunk_id, value)
                latest[tag_id] = max(latest.get(tag_id, found), found)
        schema_editor.execute(
            "UPDATE metrics_tag SET last_step = point.step, last_value = point.value "
            "FROM unnest(%s::int8[], %s::int4[], %s::float8[]) AS point (tag, step, value) WHERE id = point.tag",
            [list(latest), [found[0] for found in latest.values()], [found[-1] for found in latest.values()]],
        )


class Migration(migrations.Migration):

    dependencies = [
        ('metrics', '0003_habit_alerts'),
    ]

    operations = [
        migrations.AddField(
            model_name='tag',
            name='last_step',
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name='tag',
            name='last_value',
            field=models.FloatField(null=True),
        ),
        migrations.RunPython(fill_in, migrations.RunPython.noop),
    ]
