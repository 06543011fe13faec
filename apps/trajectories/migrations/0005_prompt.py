from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('trajectories', '0004_excerpt'),
    ]

    operations = [
        migrations.AddField(
            model_name='storedsequence',
            name='prompt',
            field=models.TextField(help_text='Its prompt, cut short; null if the index was made without it.', null=True),
        ),
    ]
