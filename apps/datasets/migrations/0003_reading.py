from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("datasets", "0002_edited_versions")]

    operations = [
        migrations.AddField(
            model_name="dataset",
            name="reading",
            field=models.JSONField(default=dict, help_text="The sheet, encoding and so on, where they were chosen."),
        ),
        migrations.AddField(
            model_name="dataset",
            name="remarks",
            field=models.JSONField(default=list, help_text="What the import guessed, or passed over."),
        ),
    ]
