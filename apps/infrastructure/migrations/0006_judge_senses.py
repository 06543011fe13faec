from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("infrastructure", "0005_encrypt_secrets"),
    ]

    operations = [
        migrations.AddField(
            model_name="judge",
            name="sees_images",
            field=models.BooleanField(db_default=False, default=False, help_text="It is shown a rollout's images."),
        ),
        migrations.AddField(
            model_name="judge",
            name="hears_audio",
            field=models.BooleanField(db_default=False, default=False, help_text="It is played a rollout's audio."),
        ),
    ]
