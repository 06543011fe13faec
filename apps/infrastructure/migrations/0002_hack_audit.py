from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("infrastructure", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="judge",
            name="concurrency",
            field=models.PositiveIntegerField(default=16, help_text="Calls at once, from each process that asks it."),
        ),
        migrations.AddField(
            model_name="judge",
            name="input_price",
            field=models.FloatField(default=0, help_text="For a million tokens."),
        ),
        migrations.AddField(
            model_name="judge",
            name="output_price",
            field=models.FloatField(default=0, help_text="For a million tokens."),
        ),
        migrations.AddField(
            model_name="judge",
            name="retries",
            field=models.PositiveIntegerField(default=3),
        ),
        migrations.AddField(
            model_name="judge",
            name="structured",
            field=models.BooleanField(default=False, help_text="It takes `response_format` with a JSON schema."),
        ),
    ]
